"""Completes a history that leaves out whom an issue was created for, as Jira's and Linear's do."""

from sortie_engine.core.issue import Change, Issue
from sortie_engine.core.times import parse_time


def with_first_assignments(issue: Issue, changes: list[Change]) -> list[Change]:
    """An assignee whom no change names was chosen by the issue's author, at its creation."""
    recorded = {change.value for change in changes if change.kind == "assigned"}
    first = (
        Change(f"created-{login}", "assigned", login, issue.author, parse_time(issue.created_at))
        for login in issue.assignees
        if login not in recorded
    )
    return [*first, *changes]
