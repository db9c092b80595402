"""Reads the deliveries of an administrator's webhook."""

import re

from sortie_engine.control.ports.tracker import Delivery
from sortie_engine.core.issue import Actor, among, same
from sortie_engine.trackers import Json
from sortie_engine.trackers.jira.payloads import actor
from sortie_engine.workflow.settings.tracker import TrackerSettings

EVENTS = (
    *(f"jira:issue_{action}" for action in ("created", "updated", "deleted")),
    *(f"comment_{action}" for action in ("created", "updated", "deleted")),
    *(f"issuelink_{action}" for action in ("created", "deleted")),
)


def read(delivery_id: str, payload: Json, tracker: TrackerSettings) -> Delivery:
    """Reads a webhook delivery leniently: whatever is missing or malformed is left out."""
    event = payload.get("webhookEvent")
    return Delivery(
        delivery_id,
        event if isinstance(event, str) else "",
        _project(payload, tracker),
        tuple(str(found) for found in _issue_ids(payload) if re.fullmatch("[0-9]+", str(found))),
        _author(payload, tracker),
        is_about_comment=isinstance(payload.get("comment"), dict),
    )


def _issue_ids(payload: Json) -> list[object]:
    match payload:
        case {"issue": {"id": issue_id}}:
            return [issue_id]
        case {"issueLink": {"sourceIssueId": source, "destinationIssueId": destination}}:
            return [source, destination]
        case {"comment": {"self": str(url)}}:  # Older servers send a comment without its issue.
            return re.findall(r"/issue/(\d+)/comment/", url)
    return []


def _project(payload: Json, tracker: TrackerSettings) -> str:
    """The key of the delivery's project. For an issue that has just left ours, it is ours."""
    keys = []
    match payload:
        case {"issue": {"key": str(key)}}:
            keys.append(key)
    match payload:
        case {"changelog": {"items": list(items)}}:
            moves = (i for i in items if isinstance(i, dict) and i.get("field") == "Key")
            keys += (str(move.get("fromString")) for move in moves)
    projects = [key.rpartition("-")[0] for key in keys] or [""]
    return next((name for name in projects if same(name, tracker.project)), projects[0])


def _author(payload: Json, tracker: TrackerSettings) -> Actor | None:
    match payload:
        case {"comment": {"author": dict(user)}}:
            return actor(user)
        case {"user": dict(user), "changelog": {"items": [{"field": "assignee"}]}}:
            return actor(user)
        case {"issue": {"fields": {"creator": dict(user), "status": {"name": str(state)}}}}:
            return actor(user) if among(state, tracker.active_states) else None
    return None
