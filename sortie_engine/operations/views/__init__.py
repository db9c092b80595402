"""Builds the operations' answers.

Apart from `explain`, a view reads only the store, so that no page waits for a tracker.
"""
