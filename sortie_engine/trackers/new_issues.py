"""What the adapters do once a tracker has filed an issue for them."""

from dataclasses import replace

from sortie_engine.control.ports.tracker import NewIssue, Tracker, TrackerError
from sortie_engine.core.issue import Issue
from sortie_engine.trackers.refusals import logging_refusal


async def read_back(tracker: Tracker, issue_id: str) -> Issue:
    """Reads a new issue, where the answer to its creation only names it."""
    if issue := await tracker.issue(issue_id):
        return issue
    # A lasting error, because another try would not find this issue, and would file a second.
    text = f"the issue {issue_id} was created, but Sortie's account may not read it."
    raise TrackerError("payload_error", text)


async def with_labels(tracker: Tracker, issue: Issue, new: NewIssue) -> Issue:
    """Adds the labels that the tracker did not take with the issue. The issue exists either way."""
    for label in new.labels:
        if not issue.has_label(label):
            with logging_refusal("issue label", label):
                await tracker.set_label(issue.id, label, True)
                issue = replace(issue, labels=(*issue.labels, label))
    return issue
