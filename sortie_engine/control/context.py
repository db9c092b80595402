"""One workflow at work: its tracker, its ledger, and the way an event reaches `decide`."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import cast
from weakref import WeakValueDictionary

from sortie_engine import kinds
from sortie_engine.control.counted_tracker import CountedTracker
from sortie_engine.control.metrics import Meter, NoMeter, samples
from sortie_engine.control.ports.forge import Forge
from sortie_engine.control.ports.launcher import Launcher
from sortie_engine.control.ports.store import Conflict, Store, StoreError
from sortie_engine.control.ports.tracker import Tracker, TrackerContext, TrackerKind
from sortie_engine.control.prices import Prices
from sortie_engine.control.queue.tasks import SHARED, Task, Waker, due_tasks
from sortie_engine.control.reconcile.access import AccessCache, Members
from sortie_engine.control.reconcile.capacity import read_capacity
from sortie_engine.control.runners.tokens import TOKEN_PATTERN, Signer
from sortie_engine.control.storage import transaction
from sortie_engine.control.storage.due import Mark
from sortie_engine.control.storage.tables import SharedTables, Tables
from sortie_engine.core.decide import decide
from sortie_engine.core.decision import Decision
from sortie_engine.core.dispatch.admission import Capacity
from sortie_engine.core.events import Event, IssueRead, Listed, Reread
from sortie_engine.core.record import Held, Queued, Record, Running, Settling
from sortie_engine.core.times import Millis
from sortie_engine.logs import log
from sortie_engine.workflow.credentials import REDACTED, Credentials
from sortie_engine.workflow.model import Workflow
from sortie_engine.workflow.schema import Config

_CONFLICTS_MAX = 50


class Outdated(Exception):
    """The record moved on while the tracker was being read, so the read must be repeated."""


@dataclass(frozen=True)
class Runtime:
    """What differs between a laptop, Lambda and the simulation."""

    store: Store
    launcher: Launcher
    waker: Waker
    signer: Signer
    clock: Callable[[], Millis]
    contexts: dict[str, "WorkflowContext"] = field(
        default_factory=dict
    )  # In the order they were named.
    start_lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # Only spares conflicts.
    meter: Meter = field(default_factory=NoMeter)

    @cached_property
    def shared(self) -> SharedTables:
        return SharedTables(self.store)

    @property
    def config(self) -> Config:
        """The first workflow's settings, whose server, store and logging serve all."""
        return next(iter(self.contexts.values())).workflow.config


class WorkflowContext:
    def __init__(self, workflow: Workflow, kind: TrackerKind, runtime: Runtime) -> None:
        self.workflow, self.name, self.kind = workflow, workflow.name, kind
        self.runtime, self.clock = runtime, runtime.clock
        self.tables = Tables(runtime.store, workflow.name)
        self.prices = Prices()
        self.measure = runtime.meter.record
        self.commits = 0
        self.logs_decisions = True
        self.pressing: set[str] = set()  # Issues whose reads should not wait behind a backlog.
        self._forges: dict[tuple[str, str], Forge | None] = {}
        self._repo_members: dict[str, AccessCache] = {}
        # The store alone keeps things right. These locks spare this process most conflicts.
        self._issue_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._changes: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()

        runtime.contexts[self.name] = self

    @cached_property
    def tracker(self) -> Tracker:
        """Opened when first needed, since most commands only look at the store."""
        block = self.workflow.config.block(self.workflow.config.tracker.kind)
        given = TrackerContext(lambda: self.workflow, block, self.runtime.store, self.clock)
        return cast(Tracker, CountedTracker(self.kind.open(given), self.measure))

    @cached_property
    def members(self) -> Members:
        return Members(self.tracker, self.clock)

    @property
    def forge(self) -> Forge | None:
        """Opened when first needed, since a reload can add one."""
        if not (config := self.workflow.forge):
            return None
        kind, key = config.tracker.kind, (config.tracker.kind, config.tracker.endpoint)

        def as_the_forge_sees_it() -> Workflow:
            return replace(self.workflow, config=self.workflow.forge or config)

        if key not in self._forges:
            given = TrackerContext(
                as_the_forge_sees_it, config.block(kind), self.runtime.store, self.clock
            )
            self._forges[key] = self.kind_named(kind).open_forge(given)
        return self._forges[key]

    def kind_named(self, name: str) -> TrackerKind:
        return (
            self.kind if name == self.workflow.config.tracker.kind else kinds.find("trackers", name)
        )

    def members_of(self, repo: str) -> AccessCache:
        assert self.forge is not None
        return self._repo_members.setdefault(
            repo, AccessCache(partial(self.forge.access, repo), self.clock)
        )

    async def close(self) -> None:
        for client in filter(None, (vars(self).get("tracker"), *self._forges.values())):
            await client.close()

    async def capacity(self, *, at_least: int = 0) -> Capacity:
        served = [context.workflow.config for context in self.runtime.contexts.values()]
        return await read_capacity(
            self.tables, self.workflow, served, self.clock(), at_least=at_least
        )

    def sharing_capacity(self) -> list["WorkflowContext"]:
        """The projects that may have been waiting for one of this one's slots."""
        contexts = self.runtime.contexts.values()
        if any(context.workflow.config.deployment.max_concurrent_agents for context in contexts):
            return list(contexts)
        hosts = set(self.workflow.config.worker.ssh_hosts)
        return [p for p in contexts if p is self or hosts & set(p.workflow.config.worker.ssh_hosts)]

    @property
    def credentials(self) -> Credentials:
        others = [p.workflow.credentials for p in self.runtime.contexts.values() if p is not self]
        return self.workflow.credentials.joined(others) if others else self.workflow.credentials

    def mask(self, text: str) -> str:
        return TOKEN_PATTERN.sub(REDACTED, self.credentials.mask(text))

    async def apply(self, issue_id: str, event: Event, *, epoch: int | None = None) -> Decision:
        """Decides and commits. With `epoch`, raises Outdated if the record has left it."""
        async with self._issue_locks.setdefault(issue_id, asyncio.Lock()):
            for _ in range(_CONFLICTS_MAX):
                record, version = await self.tables.load(issue_id)
                if epoch is not None and record.epoch != epoch:
                    raise Outdated
                with suppress(Conflict):
                    return await self._commit(record, version, event)
        raise StoreError(f"issue {issue_id} is being changed too often to commit")

    async def _commit(self, record: Record, version: str | None, event: Event) -> Decision:
        decision, capacity = decide(record, event, self.workflow, self.clock()), None
        async with AsyncExitStack() as stack:
            if decision.need == "capacity" and isinstance(event, IssueRead):
                await stack.enter_async_context(self.runtime.start_lock)
                capacity = await self.capacity()
                event = replace(event, capacity=capacity)
                decision = decide(record, event, self.workflow, self.clock())
            tasks = due_tasks(decision.record, decision.now)
            if decision.record != record:
                changes = transaction.mutations(self.tables, record, version, decision, capacity)
                if _affects_admission(record, event, decision):
                    # One mark serves them all, since a transaction has room for only so many.
                    is_shared = record.run and len(self.sharing_capacity()) > 1
                    tasks.append(Task(self.name, "admit", detail=SHARED if is_shared else ""))
                    changes.append(self.tables.marks.put(tasks[-1], Mark(decision.now)))
                await self.runtime.store.write(changes)
                self.commits += 1
                for measured in samples(record, event, decision):
                    self.measure(measured)
        if _is_pressing(decision.record, event):
            self.pressing.add(record.issue_id)
        else:
            self.pressing.discard(record.issue_id)
        for task in tasks:
            self.runtime.waker.wake(task)
        self._announce(record, decision)
        return decision

    def _announce(self, old: Record, decision: Decision) -> None:
        new = decision.record
        if new.wake_at is not None and new.wake_at != old.wake_at:
            self.runtime.waker.wake_at(new.wake_at)
        if new != old and (changed := self._changes.pop(new.issue_id, None)):
            changed.set()
        run = new.run or old.run
        about = {"issue_id": new.issue_id, "issue_identifier": new.identifier}
        about |= {"session_id": run.session.id} if run and run.session.id else {}
        for note in decision.notes if self.logs_decisions else ():
            log(note.level, note.message, **about | note.details)

    async def wait_for(
        self, issue_id: str, condition: Callable[[Record], bool], within: Millis
    ) -> Record:
        """The record, once it meets the condition or the time is up."""
        deadline = self.clock() + within
        while True:
            changed = self._changes.setdefault(issue_id, asyncio.Event())
            record = await self.tables.record(issue_id)
            if condition(record) or self.clock() >= deadline:
                return record
            with suppress(TimeoutError):  # Another instance's commit sets no event here.
                async with asyncio.timeout(min(500, deadline - self.clock()) / 1000):
                    await changed.wait()

    async def mark(self, task: Task) -> None:
        await self.runtime.store.write([self.tables.marks.put(task, Mark(self.clock()))])
        self.runtime.waker.wake(task)

    @asynccontextmanager
    async def marked(self, task: Task) -> AsyncIterator[Mark | None]:
        """The task's mark. It is cleared afterwards, unless the task failed or was marked anew."""
        row = await self.tables.marks.get(task)
        yield row.value if row else None
        if row:
            with suppress(Conflict):
                await self.runtime.store.write([self.tables.marks.clear(row)])


def _is_pressing(record: Record, event: Event) -> bool:
    """It has a slot, has just had one, or is invited to take one."""
    match record.phase:
        case Running() | Settling():
            return True
        case Held(hold=held):
            return held.code == "stage_hop_unconfirmed"
    return isinstance(record.phase, Queued) and event == Reread(only_if_queued=True)


def _affects_admission(old: Record, event: Event, decision: Decision) -> bool:
    new = decision.record
    if decision.agent_outages or decision.host_outages:
        return True
    if old.run:
        return not new.run or new.run.states != old.run.states
    if isinstance(new.phase, Queued):  # A slot may have come free since the capacity was read.
        return isinstance(event, IssueRead | Listed)
    return isinstance(old.phase, Queued) and not new.run
