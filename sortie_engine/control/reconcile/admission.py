"""Invites waiting issues to start as soon as there is room."""

import asyncio

from sortie_engine.control.context import Platform, Project
from sortie_engine.control.ports.store import Delete, Put
from sortie_engine.control.queue.tasks import Task
from sortie_engine.control.storage.tables import Ledger
from sortie_engine.core.dispatch import admission
from sortie_engine.core.events import Reread


async def set_paused(platform: Platform, is_paused: bool) -> None:
    """Stops or restarts admission for every workflow. Live runs go on."""
    key = Ledger(platform.store, "").key("meta", "paused")
    await platform.store.write([Put(key) if is_paused else Delete(key)])
    for project in platform.projects.values():
        await project.mark(Task(project.name, "admit"))


async def invite(project: Project, task: Task) -> None:
    """Reserves nothing: each invited issue is read again, and claims its slot as it starts."""
    async with project.marked(task):
        workflow, now = project.workflow, project.clock()
        capacity = await project.capacity()
        chosen = [entry for entry, held in admission.admit(capacity, workflow, now) if not held]
        await asyncio.gather(
            *(project.apply(e.issue_id, Reread(only_if_queued=True)) for e in chosen)
        )
        if at := admission.reopens_at(capacity, now):
            await project.platform.store.write([Put(project.ledger.timer(task, at))])
            project.platform.waker.wake_at(at)
