"""How a workspace and an agent's session last from one run to the next."""

from pathlib import Path

from sortie_engine.protocol import Failure
from sortie_engine.runner.agents.port import Agent
from sortie_engine.runner.service.client import ServiceClient


class Disk:
    """On a machine that stays, there is nothing to do. `Snapshots` is for one that does not."""

    def __init__(self, client: ServiceClient) -> None:
        self._client = client

    async def restore(self, workspace: Path) -> None:
        """Raises RunFailed and OSError."""

    async def attach(self, kind: str, agent: Agent) -> None:
        """Gives the agent its earlier sessions, before it starts. Raises OSError."""

    async def save(self, workspace: Path) -> Failure | None:
        """Called once nothing is running in the workspace."""
        return None

    async def discard(self) -> None:
        """Raises RunFailed."""
