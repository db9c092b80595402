"""Finds the tasks that are due, and runs one."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import cast

from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.effects.perform import carry_out
from sortie_engine.control.intake.sweep import sweep
from sortie_engine.control.ports.store import Conflict, Delete
from sortie_engine.control.queue.tasks import Task, TaskKind
from sortie_engine.control.reconcile.admission import invite
from sortie_engine.control.reconcile.issues import read_if_due
from sortie_engine.control.reconcile.pulls import read_pull, route_topic
from sortie_engine.control.storage.tables import Mark
from sortie_engine.core.events import Tick
from sortie_engine.core.times import SECOND, Millis
from sortie_engine.protocol import decode

_BATCH = 200
_HEAD_START = SECOND  # For the instance that made a mark, which began on it at once.


async def _tick(context: WorkflowContext, task: Task) -> None:
    await context.apply(task.issue_id, Tick())


_HANDLERS: dict[TaskKind, Callable[[WorkflowContext, Task], Awaitable[None]]] = {
    "read": read_if_due,
    "tick": _tick,
    "effects": carry_out,
    "admit": invite,
    "sweep": sweep,
    "pull": read_pull,
    "topic": route_topic,
}


async def run(context: WorkflowContext, task: Task) -> None:
    await _HANDLERS[task.kind](context, task)


def _named(context: WorkflowContext, name: str) -> Task:
    kind, detail, issue_id = name.split(" ", 2)
    return Task(context.name, cast(TaskKind, kind), issue_id, detail)


async def find_due(context: WorkflowContext) -> tuple[list[Task], Millis | None]:
    """The tasks that are due, and when to look again at the latest."""
    tables, store, now = context.tables, context.runtime.store, context.clock()
    marks = await store.scan(tables.partition("marks"), limit=_BATCH)
    tasks = [
        _named(context, row.name)
        for row in marks
        if abs(now - decode(Mark, row.body).at) >= _HEAD_START
    ]
    timers = await store.scan(tables.partition("timers"), limit=_BATCH)
    for row in timers:
        at, name = row.name.split(" ", 1)
        if int(at) > now:
            return tasks, int(at)
        tasks.append(task := _named(context, name))
        if task.kind != "tick":  # An issue's timer belongs to its record, which moves it.
            with suppress(Conflict):
                fired = Delete(tables.key("timers", row.name), if_version=row.version)
                await store.write([fired, tables.mark(task, Mark(now))])
    return tasks, None
