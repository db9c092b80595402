"""Keeps the service's background tasks running, and says which of them are failing."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable

from sortie_engine.logs import log_crash

_PAUSE_FIRST_S, _PAUSE_MAX_S = 0.5, 30
_RECOVERED_AFTER_S = 10  # A task that dies at each start must not look well in between.


class Supervisor:
    def __init__(self) -> None:
        self.restarts = Counter[str]()
        """By task name, since the service started."""
        self._failing_until: dict[str, float] = {}

    def start(self, name: str, work: Callable[[], Awaitable[object]]) -> "asyncio.Task[None]":
        """Runs `work` until it returns or the task is cancelled, and again each time it raises."""
        return asyncio.create_task(self._keep_running(name, work), name=name)

    def failing(self) -> list[str]:
        """The tasks that have died, and have not yet run for a while since."""
        now = asyncio.get_running_loop().time()
        return [name for name, until in self._failing_until.items() if now < until]

    async def _keep_running(self, name: str, work: Callable[[], Awaitable[object]]) -> None:
        pause_s = _PAUSE_FIRST_S
        while True:
            try:
                await work()
            except Exception:
                log_crash("background task crashed, restarting it", task=name)
            else:
                return
            pause_s = min(2 * pause_s, _PAUSE_MAX_S) if name in self.failing() else _PAUSE_FIRST_S
            self.restarts[name] += 1
            now = asyncio.get_running_loop().time()
            self._failing_until[name] = now + pause_s + _RECOVERED_AFTER_S
            await asyncio.sleep(pause_s)
