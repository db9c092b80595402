"""What the GitLab fake keeps, and the JSON objects that it makes of it."""

import zlib
from dataclasses import dataclass, field
from datetime import UTC, datetime

from tests.fakes.forge import Routes
from tests.fakes.server import Reply

route = Routes()  # Below /api/v4/projects/:id.
PROJECT_ID = 42
NOT_FOUND = Reply(404, {"message": "404 Not found"})


def now():
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


@dataclass
class Ticket:
    number: int
    title: str
    body: str
    author: str
    kind: str = "issue"
    issue_type: str = "issue"
    state: str = "opened"
    is_confidential: bool = False
    is_deleted: bool = False
    created_at: str = field(default_factory=now)
    updated_at: str = field(default_factory=now)
    labels: list = field(default_factory=list)
    assignees: list = field(default_factory=list)
    notes: list = field(default_factory=list)
    label_events: list = field(default_factory=list)
    state_events: list = field(default_factory=list)
    links: list = field(default_factory=list)


def user(login):
    return {"id": zlib.crc32(login.encode()), "username": login, "name": login, "state": "active"}


def issue(project, ticket):
    return {
        "id": 1000 + ticket.number,
        "iid": ticket.number,
        "project_id": PROJECT_ID,
        "title": ticket.title,
        "description": ticket.body or None,
        "state": ticket.state,
        "issue_type": ticket.issue_type,
        "confidential": ticket.is_confidential,
        "author": user(ticket.author),
        "assignees": [user(login) for login in ticket.assignees],
        "milestone": None,
        "labels": sorted(ticket.labels),
        "user_notes_count": sum(not note["system"] for note in ticket.notes),
        "created_at": ticket.created_at,
        "updated_at": ticket.updated_at,
        "web_url": f"https://example.com/{project}/-/{ticket.kind}s/{ticket.number}",
        "references": {"full": f"{project}#{ticket.number}"},
    }
