"""Takes an event to `decide`, fetches the facts that it asks for, and commits its answer."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import overload

from sortie_engine.control import metrics
from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.ports.store import Conflict, StoreError
from sortie_engine.control.queue.tasks import SHARED, Task, due_tasks
from sortie_engine.control.reconcile.facts import FetchFact, fetch_fact, known_facts
from sortie_engine.control.storage import transaction
from sortie_engine.control.storage.due import Mark
from sortie_engine.core.decide import decide
from sortie_engine.core.decision import Decided, NeedsFact, Refused
from sortie_engine.core.events import (
    Event,
    IssueRead,
    Listed,
    Reread,
    StopRequested,
    TakeEffect,
    Tick,
    TrackerEvent,
)
from sortie_engine.core.record import Held, Queued, Record, Running, Settling
from sortie_engine.core.times import Millis
from sortie_engine.logs import log

_CONFLICTS_MAX = 50
_NeverRefused = TrackerEvent | Tick | StopRequested | TakeEffect


class Outdated(Exception):
    """The record moved on while the tracker was being read, so the read must be repeated."""


@overload
async def apply(
    context: WorkflowContext,
    issue_id: str,
    event: _NeverRefused,
    *,
    epoch: int | None = None,
    is_rehearsal: bool = False,
) -> Decided: ...
@overload
async def apply(
    context: WorkflowContext, issue_id: str, event: Event, *, fetch: FetchFact = fetch_fact
) -> Decided | Refused: ...
async def apply(
    context: WorkflowContext,
    issue_id: str,
    event: Event,
    *,
    epoch: int | None = None,
    is_rehearsal: bool = False,
    fetch: FetchFact = fetch_fact,
) -> Decided | Refused:
    """Decides and commits, except that a rehearsal commits nothing. Raises StoreError.

    With `epoch`, raises Outdated if the record has left that epoch.
    """
    facts, conflicts = known_facts(context, event), 0
    loaded: tuple[Record, str | None] | None = None
    async with AsyncExitStack() as locks:
        while conflicts < _CONFLICTS_MAX:
            if not loaded:
                await locks.enter_async_context(context.activity.lock(issue_id))
                loaded = await context.tables.load(issue_id)
            record, version = loaded
            if epoch is not None and record.sync.epoch != epoch:
                raise Outdated
            answer = decide(record, event, context.workflow, context.clock(), facts)
            if isinstance(answer, NeedsFact):
                if answer.fact == "capacity":  # It is only good until another run starts.
                    await locks.enter_async_context(context.runtime.start_lock)
                else:  # The issue's other events must not wait for the tracker.
                    await locks.aclose()
                    loaded = None
                facts = await fetch(context, event, facts, answer.fact)
                continue
            if isinstance(answer, Refused) or is_rehearsal:
                return answer
            with suppress(Conflict):
                await _commit(context, record, version, event, answer)
                return answer
            await locks.aclose()
            loaded, facts, conflicts = None, replace(facts, capacity=None), conflicts + 1
    raise StoreError(f"issue {issue_id} is being changed too often to commit")


async def _commit(
    context: WorkflowContext, old: Record, version: str | None, event: Event, decided: Decided
) -> None:
    """Writes the decision if it changes anything, and sets off what follows. Raises Conflict."""
    new, waker = decided.record, context.runtime.waker
    tasks = due_tasks(new, decided.now)
    if new != old:
        mutations = transaction.mutations(context.tables, old, version, decided)
        if _affects_admission(old, event, decided):
            # One mark serves all the workflows, since a transaction has room for only so many.
            is_freeing = old.run or (
                isinstance(old.phase, Queued) and not isinstance(new.phase, Queued)
            )
            is_shared = is_freeing and len(context.sharing_capacity()) > 1
            tasks.append(Task(context.name, "admit", detail=SHARED if is_shared else ""))
            mutations.append(context.tables.marks.put(tasks[-1], Mark(decided.now)))
        await context.tables.shared.claim_format()
        await context.runtime.store.write(mutations)
        context.activity.on_commit(new.issue_id)
        for sample in metrics.samples(old, event, decided):
            context.measure(sample)
    context.activity.set_urgent(new.issue_id, _is_urgent(new, event))
    for task in tasks:
        waker.wake(task)
    if new.wake_at is not None and new.wake_at != old.wake_at:
        waker.wake_at(new.wake_at)
    if context.logs_decisions:
        _log(old, decided)


def _log(old: Record, decided: Decided) -> None:
    new = decided.record
    run = new.run or old.run
    about: dict[str, object] = {"issue_id": new.issue_id, "issue_identifier": new.identifier}
    about |= {"session_id": run.session.id} if run and run.session.id else {}
    for note in decided.notes:
        level, message, details = note.log_line()
        log(level, message, **about | details)


def _is_urgent(record: Record, event: Event) -> bool:
    """Whether the issue's reads skip the backlog.

    They do when a delay would leave a slot idle, or keep a cancelled agent running.
    """
    match record.phase:
        case Running() | Settling():
            return True
        case Held(hold=held):
            return held.code == "stage_hop_unconfirmed"
    return isinstance(record.phase, Queued) and event == Reread(only_if_queued=True)


def _affects_admission(old: Record, event: Event, decided: Decided) -> bool:
    """Whether some waiting issue may now be able to start."""
    new = decided.record
    if decided.agent_outages or decided.host_outages:
        return True
    if old.run:
        return not new.run or new.run.states != old.run.states
    if isinstance(new.phase, Queued):  # A slot may have come free since the capacity was read.
        return isinstance(event, IssueRead | Listed)
    return isinstance(old.phase, Queued) and not new.run


async def wait_for(
    context: WorkflowContext, issue_id: str, condition: Callable[[Record], bool], within: Millis
) -> Record:
    """The issue's record, once it meets the condition or the time is up."""
    deadline = context.clock() + within
    while True:
        committed = context.activity.next_commit(issue_id)
        record = await context.tables.record(issue_id)
        if condition(record) or context.clock() >= deadline:
            return record
        with suppress(TimeoutError):  # Another instance's commit sets no event here.
            async with asyncio.timeout(min(500, deadline - context.clock()) / 1000):
                await committed.wait()
