"""All that Sortie remembers about one issue. It is stored as JSON, and replaced as a whole."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sortie_engine.core.effects import Effect, Write
from sortie_engine.core.holds import NEEDING_A_PERSON, Hold
from sortie_engine.core.issue import Change, Issue
from sortie_engine.core.pulls.watch import Feedback, Watch
from sortie_engine.core.times import Millis
from sortie_engine.protocol import Evidence, Failure, PullRequest, Pushed

ERROR_MAX_CHARS = 2000
Signal = Literal["", "blocked", "needs-human-review", "no-change-needed"]
StopReason = Literal["terminal", "not_active", "parked", "budget", "shutdown", "command"]


class IssueKey(NamedTuple):
    workflow: str
    issue_id: str


@dataclass(frozen=True, slots=True)
class Spend:
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    micro_usd: int = 0
    is_measured: bool = False
    is_priced: bool = True  # If not, the cost is a lower bound.

    @property
    def budget_tokens(self) -> int:
        return max(self.input_tokens + self.output_tokens - self.cache_read_tokens, 0)


@dataclass(frozen=True, slots=True)
class Totals:
    """What the issue has used in its whole life, the live run included."""

    sessions: int = 0
    tokens: int = 0
    micro_usd: int = 0
    unmeasured_sessions: int = 0
    unpriced_sessions: int = 0


@dataclass(frozen=True, slots=True)
class Route:
    rule: str
    agent: str
    template: str


@dataclass(frozen=True, slots=True)
class Session:
    """One conversation with an agent, which may span several runs."""

    number: int
    id: str = ""


@dataclass(frozen=True, slots=True)
class Park:
    reason: str
    statement: str
    state: str
    label: str
    since: Millis
    route: Route | None = None
    session: Session | None = None
    last_prompt_at: Millis = 0


@dataclass(frozen=True, slots=True)
class Release:
    """Kept until a run has been told of it."""

    park: Park
    gesture: str
    at: Millis
    comment_id: str = ""  # The command that released it.


@dataclass(frozen=True, slots=True)
class Hop:
    source: str
    target: str
    label: str
    outcome: str
    count: int
    chain_id: str
    at: Millis


@dataclass(frozen=True, slots=True)
class Retry:
    route: Route | None  # None routes the issue afresh.
    attempt: int
    trigger: str
    due_at: Millis
    error: str = ""
    session: Session | None = None


@dataclass(frozen=True, slots=True)
class Steering:
    """Comments on their way into a running turn."""

    number: int
    step: int
    text: str
    comments: dict[str, str]


@dataclass(frozen=True, slots=True)
class Review:
    iteration: int = 1
    status: Literal["running", "passed", "cap_reached", "error"] = "running"
    checks_passed: bool = True
    log: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Run:
    id: str
    route: Route
    attempt: int
    trigger: str
    started_at: Millis
    session: Session
    chain_id: str
    evidence_policy: str
    feed_is_on: bool
    states: tuple[str, ...] = ()  # The states whose caps it counts against.
    agent_failures: int = 0  # Above zero, the run is testing whether a held agent works again.
    model: str = ""
    repo: str | bool = False
    release: Release | None = None
    # Progress, as the runner reports it.
    step: int = 0
    doing: Literal["starting", "turn", "verify", "review", "fix", "ending"] = "starting"
    turn: int = 0
    last_prompt_at: Millis = 0
    offered: dict[str, str] = field(default_factory=dict)  # Comments in the current prompt.
    unheard: tuple[str, ...] = ()  # Comments that came during the run and await the agent.
    steering: Steering | None = None
    steers: int = 0
    unsteerable_step: int = 0
    progress_seq: int = -1
    event_seq: int = 0
    spend: Spend = Spend()
    last_event: str = ""
    last_event_at: Millis = 0
    tool: str = ""
    tracker_writes: int = 0
    notices: int = 0
    moved_to: str = ""  # The state that the agent itself chose.
    # How it is ending.
    signal: Signal = ""
    statement: str = ""
    review: Review | None = None
    failure: Failure | None = None
    stop: StopReason | None = None


@dataclass(frozen=True, slots=True)
class Lease:
    id: str
    host: str = ""
    host_failures: int = 0  # Above zero, the launch is testing whether a host works again.
    until: Millis | None = None  # None until the runner has been launched.
    claimant: str = ""
    silences: int = 0  # Leases in a row that ended with the runner alive but mute.


@dataclass(frozen=True, slots=True)
class QueueEntry:
    """An issue's place in the queue, or its slot once it runs."""

    issue_id: str
    rank: str
    agent: str
    states: tuple[str, ...]
    host: str = ""  # Where its workspace is, or where it runs.
    workflow: str = ""
    model: str = ""
    rule: str = ""
    is_probe: bool = False  # It tests whether an outage is over.

    @property
    def scopes(self) -> "Scopes":
        return Scopes.of(self.agent, self.model, self.rule)


class Scopes(NamedTuple):
    """The names under which a fault can hold runs back, from the widest."""

    agent: str
    model: str
    rule: str

    @classmethod
    def of(cls, agent: str, model: str, rule: str) -> "Scopes":
        return cls(
            agent,
            f"{agent} with {model}" if model else agent,
            f"{agent} in the rule {rule or 'default'}",
        )


@dataclass(frozen=True, slots=True)
class Idle:
    kind: Literal["idle"] = "idle"


@dataclass(frozen=True, slots=True)
class Held:
    hold: Hold
    since: Millis
    kind: Literal["held"] = "held"


@dataclass(frozen=True, slots=True)
class Queued:
    entry: QueueEntry
    since: Millis
    kind: Literal["queued"] = "queued"


@dataclass(frozen=True, slots=True)
class Running:
    lease: Lease
    run: Run
    kind: Literal["running"] = "running"


@dataclass(frozen=True, slots=True)
class Settling:
    """The runner is done and its slot is free. What follows depends on a fresh read."""

    run: Run
    evidence: Evidence
    ended_at: Millis
    kind: Literal["settling"] = "settling"


@dataclass(frozen=True, slots=True)
class Parked:
    park: Park
    label_seen: bool = False
    released_by: str = ""  # A command, which takes effect at the next read.
    kind: Literal["parked"] = "parked"


@dataclass(frozen=True, slots=True)
class Maintenance:
    """A runner without an agent. It takes no slot."""

    lease: Lease
    task: Literal["clean", "triage"]
    kind: Literal["chore"] = "chore"


Phase = Idle | Held | Queued | Running | Settling | Parked | Maintenance


@dataclass(frozen=True, slots=True)
class RunSummary:
    """A finished run, as the history keeps it."""

    id: str
    route: Route
    attempt: int
    trigger: str
    status: str
    error: str
    signal: Signal
    statement: str
    started_at: Millis
    ended_at: Millis
    turns: int
    spend: Spend
    session_id: str
    chain_id: str
    review: Review | None
    issue_id: str
    identifier: str
    title: str
    model: str
    host: str


@dataclass(frozen=True, slots=True)
class Expectation:
    """One of our writes, which a lagging read may not show yet."""

    write: Write
    until: Millis
    seen_in: Millis | None = None  # The update time of the first read that showed it.


@dataclass(frozen=True, slots=True)
class Approval:
    basis: str = ""  # The change that gave it. Each change approves one text.
    text_digest: str = ""


@dataclass(frozen=True, slots=True)
class StatusComment:
    id: str = ""
    text: str = ""
    at: Millis = 0


@dataclass(frozen=True, slots=True)
class Record:
    workflow: str
    issue_id: str
    format: Literal[1] = 1
    phase: Phase = Idle()
    ticket: Issue | None = None  # The last read, without its description.
    # A read of the tracker counts only if this has not changed since before it began.
    epoch: int = 0
    read_at: Millis | None = None
    rereads: int = 0  # Reads in a row that failed, or that left a doubt.
    wake_at: Millis | None = None
    outbox: tuple[Effect, ...] = ()
    effects_made: int = 0
    faults: dict[str, str] = field(default_factory=dict)  # By lane: why an effect is failing.
    expected: tuple[Expectation, ...] = ()
    own_writes: tuple[tuple[Write, Millis], ...] = ()
    approval: Approval = Approval()
    last_gesture: str = ""  # The change that last released a park.
    commands_from: Millis | None = None  # By the tracker's clock, when Sortie first took it up.
    commands_done: tuple[str, ...] = ()
    commanded: tuple[Change, ...] = ()
    comments_seen: str = ""
    blockers: tuple[str, ...] = ()
    retry: Retry | None = None
    hop: Hop | None = None
    release: Release | None = None
    absences: int = 0
    unattended: tuple[Millis, ...] = ()  # When the runs since the last known gesture began.
    totals: Totals = Totals()
    budget_announced: str = ""
    sessions_begun: int = 0
    given: dict[str, tuple[str, int]] = field(default_factory=dict)  # Comment: digest, session.
    workspace: str = ""
    host: str = ""  # Where the workspace is.
    last_run: RunSummary | None = None
    repo: str | bool = False  # What the workspace is a clone of, as the workflow has it.
    baseline: str = ""  # The workspace before the first of the runs that have not been judged.
    pushed: Pushed | None = None
    summaries: tuple[str, ...] = ()  # What the runs said of the work on the branch.
    pull_request: PullRequest | None = None
    watch: Watch | None = None
    feedback: tuple[Feedback, ...] = ()  # Kept until a run has dealt with it.
    status_comment: StatusComment = StatusComment()

    @property
    def key(self) -> IssueKey:
        return IssueKey(self.workflow, self.issue_id)

    @property
    def identifier(self) -> str:
        return self.ticket.identifier if self.ticket else self.issue_id

    @property
    def lease(self) -> Lease | None:
        return self.phase.lease if isinstance(self.phase, Running | Maintenance) else None

    @property
    def run(self) -> Run | None:
        return self.phase.run if isinstance(self.phase, Running) else None

    @property
    def needs_a_person(self) -> bool:
        is_held = isinstance(self.phase, Held) and self.phase.hold.code in NEEDING_A_PERSON
        is_escalated = self.watch and any(t.escalated_at for t in self.watch.tallies.values())
        return bool(is_held or is_escalated or self.faults or isinstance(self.phase, Parked))

    @property
    def is_live(self) -> bool:
        return not isinstance(self.phase, Idle) or bool(self.outbox or self.faults or self.watch)
