"""A connection to one SSH host that is kept open, and opened again when it breaks."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import TYPE_CHECKING

from sortie_engine.control.ports.store import StoreError
from sortie_engine.launchers.ssh.target import HostFault, Target
from sortie_engine.logs import log, log_crash
from sortie_engine.runner.ssh.messages import Request
from sortie_engine.supervisor import Supervisor

if TYPE_CHECKING:
    from sortie_engine.launchers.ssh.connection import HostConnection

_PAUSE_FIRST_S, _PAUSE_MAX_S = 0.5, 60
_PAUSE_WITH_RUNS_MAX_S = 2  # A run that cannot reach the service lasts only as long as its lease.
_STILL_INSTALLING = (
    "Sortie is still being installed there",
    "If that takes minutes, check that its pip reaches a package index.",
)
Opener = Callable[[Callable[[], None]], AbstractAsyncContextManager["HostConnection"]]
"""Opens a connection, and calls what it is given if an install keeps it from doing so soon."""


class ReconnectingHost:
    """Holds the connection in a background task, until `task` is cancelled.

    `on_open` is called for every new connection. `examine` is called after it, and with each ping:
    it returns what keeps the host from taking runs. `on_verdict` gets that, or why there is no
    connection, or None if all is well.
    """

    def __init__(
        self,
        target: Target,
        supervisor: Supervisor,
        *,
        opener: Opener,
        on_open: Callable[[], Awaitable[None]],
        examine: Callable[["HostConnection"], Awaitable[HostFault | None]],
        on_verdict: Callable[[HostFault | None], None],
    ) -> None:
        self._target, self._opener = target, opener
        self._on_open, self._examine, self._on_verdict = on_open, examine, on_verdict
        self._connection: HostConnection | None = None
        self._waiting: list[asyncio.Future[HostConnection]] = []
        self._is_wanted = asyncio.Event()
        self._crash: Exception | None = None  # Set until the supervisor restarts the task.
        self._is_install_slow = False
        self.has_runs = False
        self.used_at = time.monotonic()
        # The name leaves out the host, since anyone may read `/readyz`.
        self.task = supervisor.start("ssh_connection", self._run)

    async def connection(self) -> "HostConnection":
        """The open connection. If there is none, tries for one at once. Raises HostFault."""
        self.used_at = time.monotonic()
        if self._connection and not self._connection.is_dead.is_set():
            return self._connection
        if self._crash:
            raise _as_host_fault(self._crash)
        if self._is_install_slow:
            raise HostFault(*_STILL_INSTALLING)
        opened = asyncio.Future["HostConnection"]()
        self._waiting.append(opened)
        self._is_wanted.set()
        return await opened

    def _answer_waiting(self, outcome: "HostConnection | HostFault") -> None:
        self._is_wanted.clear()
        while self._waiting:
            if (opened := self._waiting.pop()).done():
                continue
            if isinstance(outcome, HostFault):
                opened.set_exception(outcome)
            else:
                opened.set_result(outcome)

    async def _run(self) -> None:
        """A bug goes on to the supervisor, but must not leave launches waiting meanwhile."""
        self._crash = None
        try:
            await self._reconnect_forever()
        except Exception as error:
            log_crash("host connection crashed", ssh_host=self._target.host)
            self._crash = error
            self._answer_waiting(_as_host_fault(error))
            raise

    def _on_slow_install(self) -> None:
        self._is_install_slow = True
        self._on_verdict(fault := HostFault(*_STILL_INSTALLING))
        self._answer_waiting(fault)

    async def _reconnect_forever(self) -> None:
        host, pause_s, logged_fix = self._target.host, _PAUSE_FIRST_S, ""
        while True:
            try:
                async with self._opener(self._on_slow_install) as self._connection:
                    self._is_install_slow = False
                    self._answer_waiting(self._connection)
                    pause_s, logged_fix = _PAUSE_FIRST_S, ""
                    log("info", "host connected", ssh_host=host)
                    await self._on_open()
                    await self._ping_until_dead(self._connection)
                    log("warn", "host connection lost", ssh_host=host)
            except (HostFault, StoreError) as error:
                fault, self._is_install_slow = _as_host_fault(error), False
                if error is fault:
                    self._on_verdict(fault)
                self._answer_waiting(fault)
                if logged_fix != fault.fix:  # A host that stays away is logged once.
                    logged_fix = fault.fix
                    log("warn", "cannot connect to host", ssh_host=host, error=str(fault))
                longest_s = _PAUSE_WITH_RUNS_MAX_S if self.has_runs else _PAUSE_MAX_S
                pause_s = min(2 * pause_s, longest_s)
            await _wait(self._is_wanted, pause_s)

    async def _ping_until_dead(self, connection: "HostConnection") -> None:
        with suppress(HostFault):
            while True:
                self._on_verdict(await self._examine(connection))
                await _wait(connection.is_dead, self._target.idle_timeout_s / 3)
                await connection.ask(Request())


def _as_host_fault(error: Exception) -> HostFault:
    if isinstance(error, HostFault):
        return error
    return HostFault(f"Sortie failed while connecting: {error}", "See its log.")


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):  # `wait_for` can swallow a cancellation.
            await event.wait()
