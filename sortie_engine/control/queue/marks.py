"""Asks for a task durably, with a mark in the store, and clears the mark once the task is done."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.ports.store import Conflict
from sortie_engine.control.queue.tasks import Task
from sortie_engine.control.storage.due import Mark


async def request(context: WorkflowContext, task: Task) -> None:
    """Has the task run soon, by this instance or, should it die, by another."""
    await context.runtime.store.write([context.tables.marks.put(task, Mark(context.clock()))])
    context.runtime.waker.wake(task)


@asynccontextmanager
async def serving(context: WorkflowContext, task: Task) -> AsyncIterator[Mark | None]:
    """Gives the task's mark. It is cleared afterwards, unless the task failed or is marked anew."""
    row = await context.tables.marks.get(task)
    yield row.value if row else None
    if row:
        with suppress(Conflict):
            await context.runtime.store.write([context.tables.marks.clear(row)])
