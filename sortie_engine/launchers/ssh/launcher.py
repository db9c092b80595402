"""Starts and probes runners on SSH hosts."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.ports.launcher import LaunchError, Placement, ProbeResult
from sortie_engine.control.ports.store import Store, StoreError
from sortie_engine.control.queue.tasks import Task
from sortie_engine.control.storage.tables import SharedTables
from sortie_engine.core.times import SECOND, Millis
from sortie_engine.launchers.ssh.reconnecting_host import ReconnectingHost
from sortie_engine.launchers.ssh.target import HostFault, Target
from sortie_engine.protocol import Launch
from sortie_engine.runner.ssh.messages import Request

if TYPE_CHECKING:
    from sortie_engine.launchers.ssh.connection import HostConnection

T = TypeVar("T")
_CLAIM_WITHIN = 30 * SECOND
_REVIEW_EVERY_S = 5
_UNUSED_KEPT_S = 600  # A clean-up holds no slot, yet needs its tunnel.


@dataclass(frozen=True, slots=True)
class PersistentConnections:
    """What a service has that stays up, and so can keep its connections open."""

    socket: Path  # It serves the runner API and nothing else.
    on_suspicion: Callable[[str], None]  # Takes the id of a run that should be probed.


class SshLauncher:
    """Without `standing`, each call makes a connection and leaves nothing running here."""

    def __init__(
        self,
        store: Store,
        contexts: Mapping[str, WorkflowContext],
        public_url: str,
        persistent: PersistentConnections | None = None,
    ) -> None:
        self._store, self._contexts = store, contexts
        self._public_url, self._persistent = public_url, persistent
        self._kept: dict[Target, ReconnectingHost] = {}

    async def start(self, run: Placement, token: str) -> Millis:
        async def launch(connection: "HostConnection") -> None:
            await connection.ask(Request(launch=Launch(run.run_id, connection.url, token)))
            await connection.check_url()  # Afterwards, so that no run waits for it.

        if not (self._public_url or self._persistent):
            raise LaunchError("its runners cannot reach the service. Set server.public_url.")
        await self._on_connection(run, launch)
        return _CLAIM_WITHIN

    async def probe(self, run: Placement, *, kill: bool) -> ProbeResult:
        request = Request(probe=run.run_id, kill=kill)
        try:
            reply = await self._on_connection(run, lambda connection: connection.ask(request))
        except HostFault:
            return ProbeResult("unknown")
        return ProbeResult("alive" if reply.is_alive else "exited", reply.last_words)

    async def _on_connection(
        self, run: Placement, use: Callable[["HostConnection"], Awaitable[T]]
    ) -> T:
        target = self._target(run.workflow, run.host)
        if not self._keeps(target):
            async with self._open(target) as connection:
                return await use(connection)
        kept = self._reconnecting_host(target)
        connection = await kept.connection()
        with suppress(HostFault):  # It may have died unnoticed, though the host is well.
            return await use(connection)
        return await use(await kept.connection())

    def _target(self, workflow: str, host: str) -> Target:
        return Target.of(host, self._contexts[workflow].workflow.config.worker)

    def _keeps(self, target: Target) -> bool:
        """A workflow that is written for Lambda works here as it does there."""
        return bool(self._persistent) and not (self._public_url and target.key)

    def _open(self, target: Target) -> AbstractAsyncContextManager["HostConnection"]:
        from sortie_engine.launchers.ssh.connection import open_connection

        service = self._persistent.socket if self._persistent else ""
        return open_connection(target, self._store, self._public_url or service, self._suspect)

    def _suspect(self, run_id: str) -> None:
        if self._persistent:
            self._persistent.on_suspicion(run_id)

    def _reconnecting_host(self, target: Target) -> ReconnectingHost:
        if target not in self._kept:
            opener, on_open = partial(self._open, target), partial(self._suspect_all, target)
            self._kept[target] = ReconnectingHost(
                target, opener, on_open, partial(self._take_back, target)
            )
        return self._kept[target]

    async def _take_back(self, target: Target) -> None:
        """If more than the connection was wrong, the next launch finds out, at no cost."""
        outages = SharedTables(self._store).host_outages
        if await outages.get(target.host):
            await self._store.write([outages.delete(target.host)])
            for context in self._contexts.values():
                await context.mark(Task(context.name, "admit"))

    async def _suspect_all(self, target: Target) -> None:
        """Anything may have happened while the host was out of touch, a reboot included."""
        for run_id, place in (await self._runs()).items():
            if place == target:
                self._suspect(run_id)

    async def _runs(self) -> dict[str, Target]:
        slots = await SharedTables(self._store).slots.all()
        return {
            run_id: self._target(slot.workflow, slot.host)
            for run_id, slot in slots.items()
            if slot.host and slot.workflow in self._contexts
        }

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Keeps a line to each host that is listed or has a run, ready for the next launch."""
        review = asyncio.create_task(self._review_forever())
        try:
            yield
        finally:
            tasks = [review, *(kept.task for kept in self._kept.values())]
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _review_forever(self) -> None:
        while True:
            with suppress(StoreError):
                self._review(set((await self._runs()).values()))
            await asyncio.sleep(_REVIEW_EVERY_S)

    def _review(self, busy: set[Target]) -> None:
        listed = {
            self._target(name, host)
            for name, context in self._contexts.items()
            for host in context.workflow.config.worker.ssh_hosts
        }
        for target in filter(self._keeps, listed | busy):
            self._reconnecting_host(target).has_runs = target in busy
        for target in self._kept.keys() - listed - busy:
            if self._kept[target].used_at < time.monotonic() - _UNUSED_KEPT_S:
                self._kept.pop(target).task.cancel()
