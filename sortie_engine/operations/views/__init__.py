"""What operators see. Apart from `explain`, a view reads the store and never the tracker."""
