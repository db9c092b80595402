"""Loads WORKFLOW.md into an immutable Workflow, or into diagnostics. Start at `load.py`."""
