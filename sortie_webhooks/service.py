"""What the routes share."""

from dataclasses import dataclass, field

from sortie_engine.control.context import WorkflowContext
from sortie_engine.core.times import SECOND, Millis


@dataclass(slots=True)
class Service:
    contexts: dict[str, WorkflowContext]
    started_at: Millis
    operator_token: str = field(repr=False)
    may_be_open: bool  # It listens on loopback only, and the operator has set no token.
    orders_wait: Millis = 25 * SECOND
    is_draining: bool = False
    refusal_logged_at: Millis = 0

    @property
    def first(self) -> WorkflowContext:
        return next(iter(self.contexts.values()))
