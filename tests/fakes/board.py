"""What the Jira and Linear fakes share: tickets with a state of their own, and people.

So that one test fits every tracker, people name a state as they would on a forge: `label` with a
state's name moves the ticket, and `labels` includes its state unless that is still the first.
"""

import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

import httpx

from tests.fakes.server import FakeServer
from tests.support.waiting import until

PROJECT, TOKEN = "SHOP", "tracker-token-1"
STATES = ("new", "backlog", "ready", "in-progress", "doing", "review", "done", "wontfix")
DONE = ("done", "wontfix")
STAFF = ("owner", "member", "bot")


def now():
    return int(time.time() * 1000)


@dataclass
class Entry:
    """One step in a ticket's history."""

    id: int
    by: str
    at: int
    field: str
    before: object
    after: object


@dataclass
class Remark:
    id: str
    by: str
    at: int
    body: object
    properties: list = field(default_factory=list)
    visibility: dict | None = None
    reactions: list = field(default_factory=list)


@dataclass
class Ticket:
    id: str
    number: int
    title: str
    body: object
    author: str
    created: int
    updated: int
    state: str
    labels: tuple
    project: str = PROJECT
    priority: int = 0
    assignee: str = ""
    delegate: str = ""  # Linear's, for an app.
    is_deleted: bool = False
    comments: list = field(default_factory=list)
    history: list = field(default_factory=list)
    blockers: list = field(default_factory=list)
    attachments: list = field(default_factory=list)  # Jira's, as it shows them.
    parent: "Ticket | None" = None
    issue_type: str = "Task"  # Jira's, as are the next two.
    security: str = ""
    related: list = field(default_factory=list)  # The ids of other tickets.

    @property
    def key(self):
        return f"{self.project}-{self.number}"


class Board(FakeServer):
    """A subclass gives `new_id`, `typed`, `shown`, `payload`, `headers` and `serve`.

    It also gives `mention`, which is what a person types to mention someone, and `mentioned_in`.
    """

    def __init__(self, latency=0):
        super().__init__()
        self.latency, self.tickets, self.exchanges, self.hooks = latency, {}, [], []
        self.account, self.is_admin = "bot", False  # Whose token Sortie has.
        self.interfere = lambda request: None  # May return a Reply to give instead.
        self.installed = {}  # The hooks that were made through the API.
        self._ids, self._lock = itertools.count(10_001), threading.RLock()
        self._couriers = ThreadPoolExecutor(4)
        self._http = httpx.Client(trust_env=False, verify=False)

    def __exit__(self, *_):
        self.hooks, self.installed = [], {}
        self._couriers.shutdown(cancel_futures=True)
        super().__exit__()

    def answer(self, request):
        time.sleep(self.latency / 2)
        with self._lock:
            reply = self.interfere(request) or self.serve(request)
            self.exchanges.append((request, reply))
        time.sleep(self.latency / 2)
        return reply

    def find(self, name):
        by_key = (ticket for ticket in self.tickets.values() if ticket.key == name)
        return self.tickets.get(name) or next(by_key, None)

    # Webhooks

    def add_hook(self, url, secret):
        self.hooks.append((url, secret))

    def deliver(self, url, secret, payload):
        body = json.dumps(payload, ensure_ascii=False).encode()
        headers = {"Content-Type": "application/json"} | self.headers(body, secret)
        return self._http.post(url, content=body, headers=headers)

    def _changed(self, ticket, action, detail=None):
        for url, secret in (*self.hooks, *self.installed_hooks()):
            self._couriers.submit(self._try_once, url, secret, self.payload(ticket, action, detail))

    def _try_once(self, *delivery):
        with suppress(httpx.TransportError):
            self.deliver(*delivery)

    # People

    def open_issue(self, title="Fix the menu", body="", labels=(), by="member", age=600_000):
        """It was opened `age` milliseconds ago, and nothing has happened to it since."""
        states = [name.lower() for name in labels if name.lower() in STATES]
        worn = tuple(name for name in labels if name.lower() not in STATES)
        with self._lock:
            at, number, state = now() - age, len(self.tickets) + 1, ["new", *states][-1]
            ticket = Ticket(self.new_id(), number, title, self.typed(body), by, at, at, state, worn)
            self.tickets[ticket.id] = ticket
            self._changed(ticket, "created")
        return ticket.id

    def change(self, issue_id, name, value, by="member"):
        with self._lock:
            ticket = self.tickets[issue_id]
            if (before := getattr(ticket, name)) != value:
                setattr(ticket, name, value)
                ticket.updated = max(now(), ticket.updated + 1)
                entry = Entry(next(self._ids), by, ticket.updated, name, before, value)
                ticket.history.append(entry)
                self._changed(ticket, "updated", entry)

    def let_time_pass(self):
        began = now()
        until(lambda: now() > began + 1)

    def label(self, issue_id, name, by="member"):
        with self._lock:
            if name.lower() in STATES:
                self.change(issue_id, "state", name.lower(), by)
            elif name not in (worn := self.tickets[issue_id].labels):
                self.change(issue_id, "labels", (*worn, name), by)

    def unlabel(self, issue_id, name, by="member"):
        with self._lock:
            kept = tuple(label for label in self.tickets[issue_id].labels if label != name)
            self.change(issue_id, "labels", kept, by)

    def edit(self, issue_id, body, by="member"):
        self.change(issue_id, "body", self.typed(body), by)

    def assign(self, issue_id, login, by="member"):
        self.change(issue_id, "assignee", login, by)

    def mentioned(self, issue_id):
        """For each comment, whom it notifies by a mention."""
        return [self.mentioned_in(remark.body) for remark in self.tickets[issue_id].comments]

    def close(self, issue_id, by="member"):
        self.label(issue_id, "done", by)

    def delete(self, issue_id):
        self.tickets[issue_id].is_deleted = True
        self._changed(self.tickets[issue_id], "deleted")

    def block(self, issue_id, blocker):
        self.tickets[issue_id].blockers.append(self.tickets[blocker])

    def comment(self, issue_id, body, by="member", **more):
        return self.post(self.tickets[issue_id], self.typed(body), by, **more).id

    def post(self, ticket, body, by, **more):
        with self._lock:
            ticket.updated = max(now(), ticket.updated + 1)
            ticket.comments.append(
                remark := Remark(self.new_id(), by, ticket.updated, body, **more)
            )
            self._changed(ticket, "commented", remark)
        return remark

    def all_issues(self):
        with self._lock:
            return {t.id: t.title for t in self.tickets.values() if not t.is_deleted}

    def file(self, title, body, labels, **fields):
        """Creates a ticket through the API, whose labels are never states."""
        at, number = now(), len(self.tickets) + 1
        ticket = Ticket(
            self.new_id(), number, title, body, self.account, at, at, "new", (*labels,), **fields
        )
        self.tickets[ticket.id] = ticket
        self._changed(ticket, "created")
        return ticket

    def labels(self, issue_id):
        with self._lock:
            return {*self.tickets[issue_id].labels, self.tickets[issue_id].state} - {"new"}

    def comments(self, issue_id):
        return [self.shown(remark.body) for remark in self.tickets[issue_id].comments]
