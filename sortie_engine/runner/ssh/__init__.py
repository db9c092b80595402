"""The part of Sortie that runs on an SSH host."""
