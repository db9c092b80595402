"""The issue's pull request: its text, and the reactions to its checks and reviews."""
