"""A clock that stands still while the machine sleeps, so that a closed laptop times nothing out."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")
TICK_S = 0.1
_GAP_MAX_MS = 400  # The clock is read on every tick, so a longer gap was a sleep.


class AwakeClock:
    def __init__(self) -> None:
        self._elapsed, self._read_at = 0.0, time.monotonic()

    def now_ms(self) -> float:
        read_at, self._read_at = self._read_at, time.monotonic()
        self._elapsed += min((self._read_at - read_at) * 1000, _GAP_MAX_MS)
        return self._elapsed

    async def watch(self, work: Coroutine[Any, Any, T], check: Callable[[], None]) -> T:
        """Runs the work, and cancels it if `check`, which is called on every tick, raises."""
        task = asyncio.create_task(work)
        try:
            while not (await asyncio.wait([task], timeout=TICK_S))[0]:
                check()
            return task.result()
        finally:
            if task.cancel():
                await asyncio.wait([task])

    async def within(self, limit_ms: float, work: Coroutine[Any, Any, T]) -> T:
        """Runs the work, and cancels it at the limit. Raises TimeoutError."""
        deadline = self.now_ms() + limit_ms

        def check() -> None:
            if self.now_ms() >= deadline:
                raise TimeoutError

        return await self.watch(work, check)
