"""Runs each job in an ECS task."""
