"""Invites waiting issues to start as soon as there is room."""

import asyncio

from sortie_engine.control.context import Runtime, WorkflowContext
from sortie_engine.control.ports.store import Delete, Put
from sortie_engine.control.queue.tasks import Task
from sortie_engine.control.storage.tables import Tables
from sortie_engine.core.dispatch import admission
from sortie_engine.core.events import Reread


async def set_paused(runtime: Runtime, is_paused: bool) -> None:
    """Stops or restarts admission for every workflow. Live runs go on."""
    key = Tables(runtime.store, "").key("meta", "paused")
    await runtime.store.write([Put(key) if is_paused else Delete(key)])
    for context in runtime.contexts.values():
        await context.mark(Task(context.name, "admit"))


async def invite(context: WorkflowContext, task: Task) -> None:
    """Reserves nothing: each invited issue is read again, and claims its slot as it starts."""
    async with context.marked(task):
        workflow, now = context.workflow, context.clock()
        capacity = await context.capacity()
        chosen = [entry for entry, held in admission.admit(capacity, workflow, now) if not held]
        await asyncio.gather(
            *(context.apply(e.issue_id, Reread(only_if_queued=True)) for e in chosen)
        )
        if at := admission.reopens_at(capacity, now):
            await context.runtime.store.write([Put(context.tables.timer(task, at))])
            context.runtime.waker.wake_at(at)
