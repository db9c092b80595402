"""The issue's folder, and the git repository in it."""
