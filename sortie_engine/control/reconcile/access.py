"""Who may do what on the tracker, asked once a minute at most."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from weakref import WeakValueDictionary

from sortie_engine.control.ports.tracker import Tracker, TrackerError
from sortie_engine.core.facts import History
from sortie_engine.core.issue import Access, Actor, Comment, Issue
from sortie_engine.core.tickets import trust
from sortie_engine.core.times import MINUTE, Millis
from sortie_engine.logs import log
from sortie_engine.workflow.schema import CommentFeed

_CACHED_MAX = 10_000


class AccessCache:
    """Each method raises TrackerError."""

    def __init__(
        self, ask: Callable[[Actor], Awaitable[Access]], clock: Callable[[], Millis]
    ) -> None:
        self._look_up, self._clock = ask, clock
        self._known: dict[str, tuple[Access, Millis]] = {}
        self._asking: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.refusal = ""  # Set while the token may not look people up.

    async def access(self, actor: Actor) -> Access:
        if actor.access or actor.is_bot:
            return actor.access or "none"
        async with self._asking.setdefault(actor.login, asyncio.Lock()):
            access, until = self._known.get(actor.login, ("none", 0))
            if until <= self._clock():
                access = await self._ask(actor)
                if len(self._known) >= _CACHED_MAX:
                    self._known.clear()
                self._known[actor.login] = access, self._clock() + MINUTE
            return access

    async def _ask(self, actor: Actor) -> Access:
        try:
            access = await self._look_up(actor)
        except TrackerError as fault:
            if fault.kind != "auth_error":
                raise
            if not self.refusal:
                log("error", "comment author access lookup refused", error=fault.message)
            self.refusal = fault.message
            return "none"
        self.refusal = ""
        return access

    async def looked_up(self, actors: Iterable[Actor]) -> dict[Actor, Actor]:
        distinct = list(dict.fromkeys(actors))
        found = await asyncio.gather(*map(self.access, distinct))
        return {a: replace(a, access=access) for a, access in zip(distinct, found, strict=True)}


class Members(AccessCache):
    """The tracker's people, and what they wrote and did."""

    def __init__(self, tracker: Tracker, clock: Callable[[], Millis]) -> None:
        super().__init__(tracker.access, clock)
        self._tracker = tracker

    async def history(self, issue: Issue) -> History:
        by_outsider = await self.access(issue.author) != "write"
        if (changes := await self._tracker.history(issue, edits=by_outsider)) is None:
            return History((), is_kept=False)
        known = await self.looked_up(change.actor for change in changes if change.actor)
        return History(tuple(replace(c, actor=c.actor and known[c.actor]) for c in changes))

    async def readable_comments(self, issue_id: str, feed: CommentFeed) -> tuple[Comment, ...]:
        """The only way by which comments reach an agent."""
        comments = await self._tracker.comments(issue_id)
        known = await self.looked_up(comment.author for comment in comments)
        read = (
            trust.comment_as_read_by_agents(replace(c, author=known[c.author]), feed)
            for c in comments
        )
        return tuple(filter(None, read))
