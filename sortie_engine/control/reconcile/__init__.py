"""Reads the present state of an issue, a pull request or the queue, for `decide`."""
