"""A line that is kept open, and restored when it breaks."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import TYPE_CHECKING

from sortie_engine.control.ports.store import StoreError
from sortie_engine.launchers.ssh.target import HostFault, Target
from sortie_engine.logs import log, log_crash
from sortie_engine.runner.ssh.messages import Request

if TYPE_CHECKING:
    from sortie_engine.launchers.ssh.line import Line

_PAUSE_MAX_S = 300


class KeptLine:
    def __init__(
        self,
        target: Target,
        opener: Callable[[], AbstractAsyncContextManager["Line"]],
        on_open: Callable[[], Awaitable[None]],
        on_return: Callable[[], Awaitable[None]],
    ) -> None:
        self._target, self._opener, self._on_open = target, opener, on_open
        self._on_return = on_return  # For the first line, and the first after a failed try.
        self._line: Line | None = None
        self._waiting: list[asyncio.Future[Line]] = []
        self._is_wanted = asyncio.Event()
        self.has_runs = False
        self.used_at = time.monotonic()
        self.task = asyncio.create_task(self._keep())

    async def line(self) -> "Line":
        """If there is none, tries for one at once. Raises HostFault."""
        self.used_at = time.monotonic()
        if self._line and not self._line.is_dead.is_set():
            return self._line
        opened = asyncio.Future["Line"]()
        self._waiting.append(opened)
        self._is_wanted.set()
        return await opened

    def _settle(self, outcome: "Line | HostFault") -> None:
        self._is_wanted.clear()
        while self._waiting:
            if (opened := self._waiting.pop()).done():
                continue
            if isinstance(outcome, HostFault):
                opened.set_exception(outcome)
            else:
                opened.set_result(outcome)

    async def _keep(self) -> None:
        host, pause_s, told, was_away = self._target.host, 0.5, "", True
        while True:
            try:
                async with self._opener() as self._line:
                    if was_away:
                        await self._on_return()
                    self._settle(self._line)
                    pause_s, told, was_away = 0.5, "", False
                    log("info", "host connected", ssh_host=host)
                    await self._hold(self._line)
                    log("warn", "host connection lost", ssh_host=host)
            except Exception as error:
                fault, was_away = _as_host_fault(error), True
                self._settle(fault)
                if told != fault.fix:
                    told = fault.fix
                    log("warn", "cannot connect to host", ssh_host=host, error=str(fault))
                # A run there lives only as long as its lease, so then the pause stays short.
                pause_s = min(2 * pause_s, 2 if self.has_runs else _PAUSE_MAX_S)
            await _wait(self._is_wanted, pause_s)

    async def _hold(self, line: "Line") -> None:
        await self._on_open()
        with suppress(HostFault):
            while True:
                await _wait(line.is_dead, self._target.patience_s / 3)
                await line.ask(Request())


def _as_host_fault(error: Exception) -> HostFault:
    if isinstance(error, HostFault):
        return error
    if not isinstance(error, StoreError):  # A bug must not leave launches waiting for ever.
        log_crash("host connection crashed")
    return HostFault(f"Sortie failed while connecting: {error}", "See its log.")


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
