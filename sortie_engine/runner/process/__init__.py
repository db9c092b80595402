"""Starting, finding and ending the processes of a run."""
