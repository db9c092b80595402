"""Who is calling a tool, and how a tool says no."""

from dataclasses import dataclass

from sortie_engine.control.context import WorkflowContext
from sortie_engine.core.record import Record
from sortie_engine.core.runs.model import Run


class ToolError(Exception):
    """A tool refuses a call. The agent is given the kind and the message."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


@dataclass(frozen=True, slots=True)
class Caller:
    """Who calls a tool: the agent of a run, or a person's own MCP client."""

    context: WorkflowContext
    record: Record | None = None  # That of the run's issue; None for a person's own client.

    @property
    def run(self) -> Run:
        """The caller's live run. Only for a tool that is offered in runs alone."""
        assert self.record is not None
        assert self.record.run is not None
        return self.record.run
