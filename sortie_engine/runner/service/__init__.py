"""The runner's connection to the service."""
