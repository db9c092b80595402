"""Starts and probes runners on SSH hosts."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from sortie_engine.control.ports.launcher import (
    LauncherContext,
    LaunchError,
    Placement,
    ProbeResult,
)
from sortie_engine.core.times import SECOND, Millis
from sortie_engine.launchers.ssh.needs import needs_of
from sortie_engine.launchers.ssh.persistent_connections import PersistentConnections, open_to
from sortie_engine.launchers.ssh.target import HostFault, Target
from sortie_engine.protocol import Launch
from sortie_engine.runner.ssh.messages import Problem, Request

if TYPE_CHECKING:
    from sortie_engine.launchers.ssh.connection import HostConnection

T = TypeVar("T")
_CLAIM_WITHIN = 30 * SECOND


class SshLauncher:
    """Uses a persistent connection to the host if it can, and otherwise connects for each call."""

    def __init__(self, context: LauncherContext, persistent: PersistentConnections | None) -> None:
        self._context, self._persistent = context, persistent

    async def start(self, run: Placement, token: str) -> Millis:
        async def launch(connection: "HostConnection") -> tuple[Problem, ...]:
            order = Launch(run.run_id, connection.url, token)
            if problems := (await connection.ask(Request(needs=needs, launch=order))).problems:
                return problems
            await connection.check_url()  # Afterwards, so that no run waits for it.
            return ()

        if not (self._context.public_url or self._persistent):
            raise LaunchError("its runners cannot reach the service. Set server.public_url.")
        # The runner looks for room itself, since one that removes a workspace needs none.
        needs = needs_of(self._context.configs()[run.workflow], room=False)
        if problems := await self._with_connection(run, launch):
            if self._persistent:
                self._persistent.health.doubt(self._target_of(run))
            raise HostFault.of(problems[0])
        return _CLAIM_WITHIN

    async def probe(self, run: Placement, *, kill: bool) -> ProbeResult:
        request = Request(probe=run.run_id, kill=kill)
        try:
            reply = await self._with_connection(run, lambda connection: connection.ask(request))
        except HostFault:
            return ProbeResult("unknown")
        return ProbeResult("alive" if reply.is_alive else "exited", reply.last_words)

    def _target_of(self, run: Placement) -> Target:
        return Target.of(run.host, self._context.configs()[run.workflow].worker)

    async def _with_connection(
        self, run: Placement, use: Callable[["HostConnection"], Awaitable[T]]
    ) -> T:
        target = self._target_of(run)
        if not (self._persistent and self._persistent.covers(target)):
            async with open_to(target, self._context) as connection:
                return await use(connection)
        host = self._persistent.host(target)
        connection = await host.connection()
        with suppress(HostFault):  # The connection may have died unnoticed, with the host well.
            return await use(connection)
        return await use(await host.connection())
