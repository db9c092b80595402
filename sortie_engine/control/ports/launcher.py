"""What Sortie asks of whatever starts runners."""

from dataclasses import dataclass
from typing import Literal, Protocol

from sortie_engine.core.times import Millis
from sortie_engine.protocol import Finish


class LaunchError(Exception):
    """Sets the host aside, or without one the agent kind. It costs the issue no attempt.

    With `retry_at`, the launcher only asks to be called again then, and the run keeps its slot.
    """

    def __init__(self, message: str, retry_at: Millis = 0) -> None:
        super().__init__(message)
        self.retry_at = retry_at


@dataclass(frozen=True, slots=True)
class ProbeResult:
    answer: Literal["alive", "exited", "unknown"]
    last_words: Finish | None = None  # What an exited runner could not deliver.


@dataclass(frozen=True, slots=True)
class Placement:
    workflow: str
    issue_id: str
    run_id: str
    host: str  # One of worker.ssh_hosts, or empty.
    has_successor: bool = False  # Its rule has `next`, so another run is likely to follow.


class Launcher(Protocol):
    """Everything is found by run id, so a restart loses nothing. Repeating a call is harmless."""

    async def start(self, run: Placement, token: str) -> Millis:
        """Returns how long the runner may take to claim its job. Raises LaunchError."""

    async def probe(self, run: Placement, *, kill: bool) -> ProbeResult:
        """Answers "exited" only once the runner and all that it started are gone."""
