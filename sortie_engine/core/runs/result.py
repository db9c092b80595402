"""What an agent says of its own work."""

from dataclasses import dataclass
from typing import Literal

Signal = Literal["", "blocked", "needs-human-review", "no-change-needed"]
"""What the agent said through `finish`, `ask` or `.sortie/status`."""


@dataclass(frozen=True, slots=True)
class SelfReview:
    """How far the agent's review of its own change has come."""

    iteration: int = 1
    status: Literal["running", "passed", "cap_reached", "error"] = "running"
    checks_passed: bool = True
    log: tuple[str, ...] = ()
