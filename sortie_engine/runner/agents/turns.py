"""When a turn is over, given that text may be sent into it up to its last moment."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from sortie_engine.runner.failure import RunFailed

_FAILURE_MAX_CHARS = 10_000


class Turns:
    """The turns of one session. The adapter's reader calls `taken`, `idle`, `end` and `fail`."""

    def __init__(self) -> None:
        self._failure: RunFailed | None = None
        self._outcome: asyncio.Future[RunFailed | None] | None = None  # Of the running turn.
        self._pending: asyncio.Future[bool] | None = None  # Text that was sent but not taken up.
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def is_running(self) -> bool:
        return self._outcome is not None

    @property
    def is_sending(self) -> bool:
        """Whether text was sent that the program has neither taken up nor turned down."""
        return self._pending is not None

    async def run(self, send: Coroutine[Any, Any, None]) -> None:
        """Sends a prompt, and waits for the end of its turn. Raises RunFailed."""
        if self._failure:
            send.close()
            raise self._failure
        outcome = self._outcome = asyncio.Future[RunFailed | None]()
        self._pending = asyncio.Future()
        self.watch(send)
        try:
            if failure := await asyncio.shield(outcome):
                raise failure
        finally:
            self.end()

    def raise_if_failed(self) -> None:
        if self._failure:
            raise self._failure

    async def steer(self, send: Callable[[], Coroutine[Any, Any, None]]) -> bool:
        """Sends text into the running turn. Returns whether the program took it up."""
        while self._pending:
            await asyncio.shield(self._pending)
        if not self.is_running:
            return False
        pending = self._pending = asyncio.Future[bool]()
        self.watch(send())
        return await asyncio.shield(pending)

    def taken(self, was_taken: bool = True) -> None:
        """The program has put the last text into the conversation, or has turned it down."""
        if self._pending:
            self._pending.set_result(was_taken)
            self._pending = None

    def idle(self) -> None:
        """The program has answered. If text is still on its way, it will start again for that."""
        if not self._pending:
            self.end()

    def end(self) -> None:
        self.taken(False)
        if self._outcome:
            self._outcome.set_result(self._failure)
            self._outcome = None

    def fail(self, failed: RunFailed) -> None:
        """Ends the turn with a failure. The first is kept, for the next turn if none runs."""
        cause = failed.failure
        text = cause.message[:_FAILURE_MAX_CHARS]
        self._failure = self._failure or RunFailed(cause.kind, text, cause.retry_at)
        self.end()

    @contextmanager
    def failing(self) -> Iterator[None]:
        """Turns any exception in the block into a failure of the turn."""
        try:
            yield
        except RunFailed as failed:
            self.fail(failed)
        except Exception as fault:  # If the reader died of it, nothing would end the turn.
            text = f"it said something unexpected ({fault!r}). Check its version"
            self.fail(RunFailed("turn_failed", text))

    def watch(self, work: Awaitable[None]) -> None:
        """Runs the work in the background. If it fails, so does the turn."""

        async def guarded() -> None:
            with self.failing():
                await work

        self._tasks.add(task := asyncio.create_task(guarded()))
        task.add_done_callback(self._tasks.discard)

    async def watched(self) -> None:
        """Waits for the work that `watch` has started."""
        if self._tasks:
            await asyncio.wait(self._tasks)
