"""Everything that can happen to an issue: the inputs of `decide`."""

from dataclasses import dataclass
from typing import Literal

from sortie_engine.core.comments.commands import Verb
from sortie_engine.core.dispatch.admission import Capacity
from sortie_engine.core.effects import Notify, Write
from sortie_engine.core.issue import Access, Actor, Change, Comment, Issue
from sortie_engine.core.pulls.model import PullFacts
from sortie_engine.core.record import Spend, StopReason
from sortie_engine.core.times import Millis
from sortie_engine.protocol import Finish, Progress, PullRequest, StepReport

Fact = Literal["author", "history", "filter", "blockers", "comments", "rival", "capacity", "news"]


@dataclass(frozen=True, slots=True)
class History:
    changes: tuple[Change, ...]  # Oldest first, each actor with their access.
    is_kept: bool = True  # False for a tracker that has none, where every change is a person's.


@dataclass(frozen=True, slots=True)
class Unreadable:
    cause: str
    retry_at: Millis = 0


@dataclass(frozen=True, slots=True)
class IssueRead:
    """A direct read. The other facts cost requests, so they are added when `decide` asks."""

    issue: Issue
    author_access: Access | None = None
    history: History | None = None
    was_searched: bool = False  # `issue.in_filter` came from an index that may lag.
    comments: tuple[Comment, ...] | None = None  # Those that the agent may read.
    capacity: Capacity | None = None
    rival: str | None = ""  # Another workflow that takes this issue. None: there may be one.
    failure: Unreadable | None = None  # Why the fact asked for last could not be added.


@dataclass(frozen=True, slots=True)
class IssueGone:
    """The issue was deleted or moved away."""


Snapshot = IssueRead | IssueGone | Unreadable


@dataclass(frozen=True, slots=True)
class Listed:
    """The sweep saw the issue. Listings lag, so this can queue it but never start it."""

    issue: Issue


@dataclass(frozen=True, slots=True)
class Reread:
    """Something that the issue may have been waiting for has changed."""

    only_if_queued: bool = False


@dataclass(frozen=True, slots=True)
class CommentsRead:
    comments: tuple[Comment, ...]  # All that the agent may read.
    fingerprint: str


@dataclass(frozen=True, slots=True)
class CommentsUnreadable:
    pass


@dataclass(frozen=True, slots=True)
class Commanded:
    verb: Verb
    id: str
    actor: Actor
    at: Millis


@dataclass(frozen=True, slots=True)
class RereadPull:
    pass


@dataclass(frozen=True, slots=True)
class PullRead:
    """With neither facts nor a failure, the pull request is gone."""

    repo: str
    number: int
    epoch: int
    facts: PullFacts | None = None
    failure: Unreadable | None = None


@dataclass(frozen=True, slots=True)
class Tick:
    """The record's `wake_at` has come."""


@dataclass(frozen=True, slots=True)
class Claimed:
    run_id: str
    claimant: str


@dataclass(frozen=True, slots=True)
class Progressed:
    run_id: str
    progress: Progress
    spend: Spend


@dataclass(frozen=True, slots=True)
class StepDone:
    run_id: str
    report: StepReport
    spend: Spend
    comments: tuple[Comment, ...] | None = None  # The "news": those that the agent may read.


@dataclass(frozen=True, slots=True)
class Finished:
    run_id: str
    finish: Finish
    spend: Spend


@dataclass(frozen=True, slots=True)
class RunnerSuspect:
    """The runner may have died."""

    run_id: str


@dataclass(frozen=True, slots=True)
class StopRequested:
    reason: StopReason


@dataclass(frozen=True, slots=True)
class AgentWrites:
    """An agent is about to change a ticket. With `run_id` it counts against that run."""

    run_id: str | None
    write: Write | None = None  # None for a comment, or a change to another issue.


@dataclass(frozen=True, slots=True)
class AgentNotifies:
    run_id: str
    message: Notify


@dataclass(frozen=True, slots=True)
class TakeEffect:
    lane: str


@dataclass(frozen=True, slots=True)
class KeepEffect:
    effect_id: str
    tries: int


@dataclass(frozen=True, slots=True)
class Done:
    comment_id: str = ""
    pull: PullRequest | None = None
    commit: str = ""  # Of a merge, if it was made.
    claim_within: Millis = 0  # For a launch: how long the runner may take to report.


@dataclass(frozen=True, slots=True)
class Yielded:
    """Someone had moved the issue, so nothing was written."""


@dataclass(frozen=True, slots=True)
class Probed:
    answer: Literal["alive", "exited", "unknown"]
    last_words: Finished | None = None  # A report that the runner could not deliver.


@dataclass(frozen=True, slots=True)
class Failed:
    cause: str
    outlook: Literal["passing", "needs_operator", "hopeless"]
    retry_at: Millis = 0


Result = Done | Yielded | Probed | Failed


@dataclass(frozen=True, slots=True)
class EffectEnded:
    effect_id: str
    tries: int
    result: Result


RunnerEvent = (
    Claimed | Progressed | StepDone | Finished | RunnerSuspect | AgentWrites | AgentNotifies
)
EffectEvent = TakeEffect | KeepEffect | EffectEnded
TrackerEvent = (
    Snapshot | Listed | Reread | CommentsRead | CommentsUnreadable | RereadPull | PullRead
)
Event = TrackerEvent | Commanded | Tick | StopRequested | RunnerEvent | EffectEvent
