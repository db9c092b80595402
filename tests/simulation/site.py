"""The simulated tracker: its true state, its lagging replicas, and Sortie's client for it."""

from dataclasses import dataclass, field, replace

from sortie_engine.control.ports.tracker import Tracker, TrackerError
from sortie_engine.core.issue import Account, Actor, Change, Comment, Issue, Link, state_category
from sortie_engine.core.times import rfc3339
from sortie_engine.trackers.forge.client import ForgeTracker
from sortie_engine.trackers.forge.states import state_of

LAG_MAX = 3000
# Sortie shares the person's account, as it often does, so authorship tells it nothing.
PERSON, ROBOT = Actor("person", access="write"), Actor("robot", is_bot=True)


@dataclass
class Ticket:
    id: str
    blocker: "Ticket | None"
    labels: tuple = ()
    is_closed: bool = False
    assignees: tuple = ()
    comments: list = field(default_factory=list)
    history: list = field(default_factory=list)
    versions: list = field(default_factory=list)  # When, the issue, and how long its history was.
    moved_by_others_at: int = 0
    gesture_at: int = 0
    addressed_at: int = 0
    title: str = "Title"
    description: str = ""
    read_at: int = 0

    @property
    def issue(self):
        return self.versions[-1][1]


class Site:
    def __init__(self, world):
        self.world, self.tickets = world, {}

    def open(self, issue_id, blocker=None, **fields):
        self.tickets[issue_id] = ticket = Ticket(issue_id, blocker, **fields)
        self._publish(ticket)
        return ticket

    def _publish(self, ticket):
        now = self.world.now()
        issue = Issue(
            ticket.id,
            ticket.id,
            ticket.title,
            state_of(ticket.labels, ticket.is_closed, self.world.workflow.config.tracker),
            PERSON,
            description=ticket.description,
            is_closed=ticket.is_closed,
            labels=ticket.labels,
            assignees=ticket.assignees,
            updated_at=rfc3339(now),
            blocked_by=None if ticket.blocker else (),
            comment_count=len(ticket.comments),
        )
        ticket.versions.append((now, issue, len(ticket.history)))
        self.world.announce(ticket)

    def _note(self, ticket, kind, value, actor):
        at = self.world.now() // 1000 * 1000
        ticket.history.append(Change(str(len(ticket.history)), kind, value, actor, at))

    def set_label(self, ticket, label, present, actor):
        if (label in ticket.labels) != present:
            ticket.labels = tuple(x for x in ticket.labels if x != label) + (label,) * present
            self._note(ticket, "labeled" if present else "unlabeled", label, actor)
            self._publish(ticket)

    def set_closed(self, ticket, is_closed, actor):
        if ticket.is_closed and not is_closed:
            self._note(ticket, "reopened", "", actor)
        ticket.is_closed = is_closed
        self._publish(ticket)

    def assign(self, ticket):
        ticket.assignees = () if ticket.assignees else (PERSON.login,)
        if ticket.assignees:
            self._note(ticket, "assigned", PERSON.login, PERSON)
        self._publish(ticket)

    def comment(self, ticket, text, marker=""):
        posted = Comment(str(len(ticket.comments)), PERSON, text, rfc3339(self.world.now()), marker)
        ticket.comments.append(posted)
        self._publish(ticket)
        return posted.id

    def seen(self, ticket):
        """The ticket as a replica has it."""
        lag = self.world.random.randrange(LAG_MAX) if self.world.chance("stale_read") else 0
        old_enough = (v for v in reversed(ticket.versions) if v[0] <= self.world.now() - lag)
        return next(old_enough, ticket.versions[0])


class Client(ForgeTracker):
    """Only the requests are simulated; a move is made of them by the production code."""

    def __init__(self, context, instance):
        self._context, self._instance = context, instance
        self._world, self.rest, self.repo = instance.world, self, ""
        self._site = instance.world.site

    def parse_issue(self, data):
        raise AssertionError

    lacking_rights = file_issue = add_blocker = blocking_issues = parse_issue
    verify = Tracker.verify

    async def account(self):
        return await self.request(lambda: Account(PERSON.login, handles=(f"@{PERSON.login}",)))

    async def react(self, issue_id, comment_id):
        await self.request(str)

    async def request(self, act):
        fault = TrackerError("api_error", "simulated")
        if self._world.chance("rate_limit"):
            fault = TrackerError("api_error", "limited", self._world.service_clock() + 5000)
            await self._instance.pause(0.05)
            raise fault
        return await self._instance.operation(act, 0.1, "tracker_error", fault)

    async def issue(self, issue_id):
        ticket, began = self._site.tickets[issue_id], self._world.now()

        def read():
            return self._site.seen(ticket)[1]

        try:
            return await self.request(read)
        finally:
            ticket.read_at = max(ticket.read_at, began)

    def _listing(self):
        return [self._site.seen(ticket)[1] for ticket in self._site.tickets.values()]

    async def active_issues(self):
        return [
            i
            for i in await self.request(self._listing)
            if state_category(i, self.settings) == "active"
        ]

    async def changed_issues(self, since):
        return [issue for issue in await self.request(self._listing) if issue.updated >= since]

    async def blockers(self, issue):
        blocker = await self.request(
            lambda: self._site.seen(self._site.tickets[issue.id].blocker)[1]
        )
        return (Link(blocker.id, blocker.id, blocker.state, blocker.is_closed),)

    async def history(self, issue, *, edits):
        ticket = self._site.tickets[issue.id]
        return await self.request(lambda: ticket.history[: self._site.seen(ticket)[2]])

    async def comments(self, issue_id):
        return await self.request(lambda: list(self._site.tickets[issue_id].comments))

    async def create_issue(self, new, parent):
        def create():
            self._world.promises.larger_work.on_filed(new.title)
            # On some trackers, a new issue is in an active state at once.
            labels = (*new.labels, *self._world.random.choice([(), ("ready",)]))
            fields = {"title": new.title, "description": new.description, "labels": labels}
            return self._site.open(str(len(self._site.tickets) + 1), **fields).issue

        return await self.request(create)

    async def link(self, child, parent, blockers):
        await self.request(str)

    issues_created_since = Tracker.issues_created_since

    async def send(self, method, path, body):
        """The one request that a move makes besides those for labels: closing or reopening."""
        ticket, state = self._site.tickets[path.rpartition("/")[2]], body["state"]
        await self.request(lambda: self._site.set_closed(ticket, state == "closed", PERSON))

    async def set_label(self, issue_id, label, present):
        ticket = self._site.tickets[issue_id]

        def write():
            if present:
                self._world.promises.on_label_written(ticket, label)
            self._site.set_label(ticket, label, present, PERSON)

        await self.request(write)

    async def comment(self, issue_id, text, marker):
        ticket = self._site.tickets[issue_id]

        def post():
            self._world.promises.on_comment(ticket, marker)
            self._world.echo(ticket)
            return self._site.comment(ticket, text, marker)

        return await self.request(post)

    async def edit_comment(self, issue_id, comment_id, text, marker):
        comments = self._site.tickets[issue_id].comments

        def edit():
            comments[int(comment_id)] = replace(comments[int(comment_id)], body=text)

        await self.request(edit)
