"""The result of `decide`, and the means to build it up step by step."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sortie_engine.core.dispatch.admission import Outage
from sortie_engine.core.effects import RUNNER_LANE, TICKET_LANE, Action, Effect, Write
from sortie_engine.core.events import Fact
from sortie_engine.core.holds import Hold
from sortie_engine.core.issue import Issue, StateCategory, same, state_category
from sortie_engine.core.record import Held, Record, Run, Running, RunSummary
from sortie_engine.core.times import SECOND, Millis, backoff
from sortie_engine.protocol import RunEvent
from sortie_engine.workflow.model import Workflow
from sortie_engine.workflow.schema import Config

Level = Literal["debug", "info", "warn", "error"]
_SECOND_LOOKS = 5


@dataclass(frozen=True, slots=True)
class Note:
    level: Level
    message: str
    details: dict[str, Any]


@dataclass(slots=True)
class Decision:
    """It is changed only inside the one call of `decide` that makes it."""

    record: Record
    workflow: Workflow
    now: Millis
    need: Fact | None = None  # If set, nothing was decided: ask again with this fact.
    refusal: str = ""  # Why a runner's or a tool's call was not accepted.
    taken: Effect | None = None
    approved_text: Issue | None = None  # The text that runs are to work from, from now on.
    finished: RunSummary | None = None
    transcript: list[RunEvent] = field(default_factory=list)
    agent_outages: dict[str, Outage | None] = field(default_factory=dict)
    host_outages: dict[str, Outage | None] = field(default_factory=dict)
    gates: list[tuple[str, bool]] = field(default_factory=list)  # Those tried, for `explain`.
    notes: list[Note] = field(default_factory=list)

    @property
    def config(self) -> Config:
        return self.workflow.config

    @property
    def run(self) -> Run:
        assert self.record.run is not None
        return self.record.run

    @property
    def ticket(self) -> Issue:
        assert self.record.ticket is not None
        return self.record.ticket

    def set(self, **changes: Any) -> None:
        self.record = replace(self.record, **changes)

    def set_run(self, **changes: Any) -> None:
        phase = self.record.phase
        assert isinstance(phase, Running)
        self.set(phase=replace(phase, run=replace(phase.run, **changes)))

    def log(self, level: Level, message: str, /, **details: Any) -> None:
        self.notes.append(Note(level, message, details))

    def hold(self, hold: Hold) -> None:
        phase = self.record.phase
        if isinstance(phase, Held) and phase.hold.code == hold.code:
            self.set(phase=Held(hold, phase.since))
            return
        routine = hold.code in ("write_pending", "stage_hop_unconfirmed", "retry_backoff")
        self.log("debug" if routine else "info", "issue held", reason=hold.code, text=hold.text)
        self.set(phase=Held(hold, self.now))

    def read_by(self, at: Millis) -> None:
        planned = self.record.read_at
        self.set(read_at=at if planned is None else min(at, planned))

    def read_afresh(self) -> None:
        """Asks for a read, and disowns any that is under way."""
        self.set(epoch=self.record.epoch + 1, read_at=self.now, rereads=0)

    def look_again(self, times: int = _SECOND_LOOKS) -> None:
        """For an answer that may come from a lagging replica or index."""
        if self.record.rereads < times:
            self.read_by(self.now + backoff(self.record.rereads + 1, first=SECOND, longest=60_000))
            self.set(rereads=self.record.rereads + 1)

    def emit(self, lane: str, action: Action, due_at: Millis = 0) -> None:
        number = self.record.effects_made + 1
        effect = Effect(f"{self.now}-{number}", lane, action, self.now, max(due_at, self.now))
        self.set(outbox=(*self.record.outbox, effect), effects_made=number)

    def write(self, write: Write) -> None:
        self.emit(TICKET_LANE, write)

    def pending(self, lane: str) -> list[Effect]:
        return [effect for effect in self.record.outbox if effect.lane == lane]

    def drop(self, *effects: Effect) -> None:
        if ids := {effect.id for effect in effects}:
            self.set(outbox=tuple(e for e in self.record.outbox if e.id not in ids))

    def drop_runner_effects(self) -> None:
        self.drop(*self.pending(RUNNER_LANE))


def effective_category(decision: Decision, issue: Issue) -> StateCategory:
    """Feedback on its pull request makes a handed-off issue active, wherever that is asked."""
    tracker = decision.config.tracker
    is_called_back = decision.record.feedback and same(issue.state, tracker.handoff_state)
    return "active" if is_called_back and not issue.is_closed else state_category(issue, tracker)
