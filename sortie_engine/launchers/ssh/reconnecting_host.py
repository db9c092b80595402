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
    from sortie_engine.launchers.ssh.connection import HostConnection

_PAUSE_MAX_S = 300


class ReconnectingHost:
    def __init__(
        self,
        target: Target,
        opener: Callable[[], AbstractAsyncContextManager["HostConnection"]],
        on_open: Callable[[], Awaitable[None]],
        on_return: Callable[[], Awaitable[None]],
    ) -> None:
        self._target, self._opener, self._on_open = target, opener, on_open
        self._on_return = on_return  # For the first line, and the first after a failed try.
        self._connection: HostConnection | None = None
        self._waiting: list[asyncio.Future[HostConnection]] = []
        self._is_wanted = asyncio.Event()
        self.has_runs = False
        self.used_at = time.monotonic()
        self.task = asyncio.create_task(self._keep())

    async def connection(self) -> "HostConnection":
        """If there is none, tries for one at once. Raises HostFault."""
        self.used_at = time.monotonic()
        if self._connection and not self._connection.is_dead.is_set():
            return self._connection
        opened = asyncio.Future["HostConnection"]()
        self._waiting.append(opened)
        self._is_wanted.set()
        return await opened

    def _settle(self, outcome: "HostConnection | HostFault") -> None:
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
                async with self._opener() as self._connection:
                    if was_away:
                        await self._on_return()
                    self._settle(self._connection)
                    pause_s, told, was_away = 0.5, "", False
                    log("info", "host connected", ssh_host=host)
                    await self._hold(self._connection)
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

    async def _hold(self, connection: "HostConnection") -> None:
        await self._on_open()
        with suppress(HostFault):
            while True:
                await _wait(connection.is_dead, self._target.idle_timeout_s / 3)
                await connection.ask(Request())


def _as_host_fault(error: Exception) -> HostFault:
    if isinstance(error, HostFault):
        return error
    if not isinstance(error, StoreError):  # A bug must not leave launches waiting for ever.
        log_crash("host connection crashed")
    return HostFault(f"Sortie failed while connecting: {error}", "See its log.")


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
