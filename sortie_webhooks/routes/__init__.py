"""The HTTP routes, a module for each kind of caller."""
