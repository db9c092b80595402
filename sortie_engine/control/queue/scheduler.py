"""Runs tasks in a long-lived process: at once when woken, and otherwise when the store says so."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress

from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.ports.store import StoreError
from sortie_engine.control.queue import work
from sortie_engine.control.queue.tasks import Task
from sortie_engine.core.times import SECOND, Millis
from sortie_engine.logs import log

_POLL = SECOND  # Only work that another instance left behind waits this long.
_READS_AT_ONCE = 16  # Besides the urgent ones, of which there are about as many as slots.
_CRASH_PAUSE_S = 5


class Scheduler:
    """The Waker of a long-lived process. It never runs one task twice at a time."""

    def __init__(
        self, contexts: Mapping[str, WorkflowContext], clock: Callable[[], Millis]
    ) -> None:
        self._contexts, self._clock = contexts, clock
        self._running: dict[Task, asyncio.Task[None]] = {}
        self._again: set[Task] = set()
        # By workflow, so that a tracker which hangs holds up only its own reads.
        self._reading: defaultdict[str, set[Task]] = defaultdict(set)
        self._backlog: defaultdict[str, dict[Task, None]] = defaultdict(dict)  # In order.
        self._next_look: Millis = 0
        self._nudge = asyncio.Event()
        self._is_closed = False

    @property
    def is_idle(self) -> bool:
        return not self._running

    def wake(self, task: Task) -> None:
        reading, backlog = self._reading[task.workflow], self._backlog[task.workflow]
        if task in self._running:
            self._again.add(task)
        elif self._takes_turns(task) and len(reading) >= _READS_AT_ONCE:
            backlog[task] = None
        elif not self._is_closed:
            backlog.pop(task, None)
            if self._takes_turns(task):
                reading.add(task)
            self._running[task] = asyncio.create_task(self._run(task))

    def _takes_turns(self, task: Task) -> bool:
        """Whether the task is a read that must wait its turn, so that a flood delays no run."""
        is_urgent = self._contexts[task.workflow].activity.is_urgent(task.issue_id)
        return task.kind == "pull" or (task.kind == "read" and not is_urgent)

    def wake_at(self, at: Millis) -> None:
        if at < self._next_look:
            self._nudge.set()

    async def _run(self, task: Task) -> None:
        self._again.discard(task)
        reading, backlog = self._reading[task.workflow], self._backlog[task.workflow]
        try:
            if not await work.run(self._contexts[task.workflow], task):
                await asyncio.sleep(_CRASH_PAUSE_S)
        finally:
            del self._running[task]
            reading.discard(task)
        while backlog and len(reading) < _READS_AT_ONCE and not self._is_closed:
            self.wake(next(iter(backlog)))
        if task in self._again:
            self.wake(task)

    async def poll_forever(self) -> None:
        """Fires timers, and takes up the marks that nobody is working on."""
        while True:
            self._nudge.clear()
            self._next_look = self._clock() + _POLL
            for context in list(self._contexts.values()):
                try:
                    tasks, next_at = await work.find_due(context)
                except StoreError as fault:
                    log("error", "store unavailable", error=str(fault))
                    continue
                for task in (task for task in tasks if task not in self._running):
                    self.wake(task)
                self._next_look = min(self._next_look, next_at or self._next_look)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(self._next_look - self._clock(), _POLL) / 1000):
                    await self._nudge.wait()

    async def close(self, grace_s: float) -> None:
        """Lets tasks under way finish, for a while. The store keeps whatever is left."""
        self._is_closed = True
        if tasks := list(self._running.values()):
            await asyncio.wait(tasks, timeout=grace_s)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
