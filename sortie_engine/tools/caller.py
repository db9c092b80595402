"""Who is calling a tool, and how a tool says no."""

from dataclasses import dataclass

from sortie_engine.control.context import WorkflowContext
from sortie_engine.core.record import Record
from sortie_engine.core.runs.model import Run


class ToolError(Exception):
    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


@dataclass(frozen=True, slots=True)
class Caller:
    context: WorkflowContext
    record: Record | None = None  # That of the run's issue; None for a person's own client.

    @property
    def run(self) -> Run:
        assert self.record is not None
        assert self.record.run is not None
        return self.record.run
