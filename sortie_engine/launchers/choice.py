"""Sends each run to the launcher for its place."""

from dataclasses import dataclass

from sortie_engine.control.ports.launcher import Launcher, Placement, ProbeResult
from sortie_engine.core.times import Millis


@dataclass(frozen=True, slots=True)
class ByHost:
    """A run that has a host goes there or nowhere."""

    without_host: Launcher
    on_host: Launcher

    def _for(self, run: Placement) -> Launcher:
        return self.on_host if run.host else self.without_host

    async def start(self, run: Placement, token: str) -> Millis:
        return await self._for(run).start(run, token)

    async def probe(self, run: Placement, *, kill: bool) -> ProbeResult:
        return await self._for(run).probe(run, kill=kill)
