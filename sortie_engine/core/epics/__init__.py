"""An issue that an agent has split, and its sub-issues. They tell each other how they stand."""
