"""The settings for pull requests, and for what Sortie does about what happens to them."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from sortie_engine.workflow.settings.fields import (
    Count,
    Flag,
    Name,
    Positive,
    RequiredScript,
    Section,
    State,
)

FeedbackKind = Literal[
    "ci_failure", "review_comments", "bot_review", "merge_conflicts", "label_review", "label_fix"
]
# The names of the reactions in the API and for triage scripts, which follow upstream Sortie.
UPSTREAM_KINDS = {
    "ci_failure": "ci",
    "review_comments": "review",
    "bot_review": "bot-review",
    "merge_conflicts": "merge-conflict",
    "auto_merge": "merge",
    "merge_completion": "merge-completion",
    "label_review": "label-review",
    "label_fix": "label-fix",
}


class PullRequestSettings(Section):
    """The pull request that Sortie opens at the handoff."""

    model_config = ConfigDict(extra="forbid")

    draft: Flag = False
    """Opens it as a draft."""
    base: str = ""
    """The branch to start from and merge into. Default: the repository's own."""
    labels: tuple[Name, ...] = ()
    """Labels to put on it."""
    reviewers: tuple[Name, ...] = ()
    """Accounts to ask for a review."""
    title: str = ""
    """A template. Default: the issue's title."""
    body: str = ""
    """A template, given `issue`, `link`, `summary`, `checks` and `cost`. Default: the last four."""


class Triage(Section):
    """A script that runs before the agent, and may make its run unnecessary."""

    script: RequiredScript
    """Shell script that decides, before an agent is started, whether one is needed."""
    timeout_ms: Annotated[Positive, Field(le=600_000)] = 60_000
    """Its time limit."""


class Watcher(Section):
    """The keys that every block under `reactions` has."""

    provider: str = ""
    """The forge: github, gitlab or gitea. Naming it turns the reaction on."""
    poll_interval_ms: Count = 0
    """Also looks this often, at least 30000. Default: on deliveries and with each sweep."""


class Reaction(Watcher):
    """A reaction that calls a person when it cannot succeed by itself."""

    max_retries: Count = 2
    """Tries before a person is called."""
    escalation: Literal["label", "none", "comment"] = "label"
    """How the issue shows that. The `escalation.*` event is sent in any case."""
    escalation_label: State = "needs-human"
    """The label. That of `review_comments` is also the parking label."""
    watch_window_ms: Count = 0
    """Stops reacting this long after the head last moved. Default: when it closes."""


class Fix(Reaction):
    """A reaction that runs the agent to fix the pull request."""

    triage: Triage | None = None

    @property
    def runs_max(self) -> int:
        """How many runs the reaction may start before a person is called."""
        return self.max_retries


class CiFailure(Fix):
    """Runs the agent when a check fails on the pull request."""

    max_log_lines: Count = 50
    """How much of the failing check's log the agent is shown."""


class ReviewSettings(Fix):
    """The keys shared by the reactions to people's reviews and to bots' reviews."""

    max_retries: Count = 2
    """Has no effect here."""
    max_continuation_turns: Count = 3
    """Runs before a person is called."""

    @property
    def runs_max(self) -> int:
        return self.max_continuation_turns


class ReviewComments(ReviewSettings):
    """Runs the agent when a member reviews the pull request or comments on it."""

    debounce_ms: Count = 10_000
    """How long a review must have been quiet before it starts a run."""


class BotReview(ReviewSettings):
    """Runs the agent on the comments of the listed review bots."""

    max_continuation_turns: Count = 5
    """Runs before a person is called."""
    bot_usernames: tuple[Name, ...] = ()
    """The bots whose comments reach the agent."""


class MergeConflicts(Fix):
    """Runs the agent when the pull request conflicts with its base branch."""

    max_retries: Count = 1
    """Runs before a person is called."""


class AutoMerge(Reaction):
    """Merges the pull request once it meets the conditions below."""

    max_retries: Count = 2
    """Declined merges of one commit before a person is called. 0 is no limit."""
    strategy: Literal["squash", "merge", "rebase"] = "squash"
    """How to merge."""
    require_ci: Flag = True
    """Needs at least one check, and all of them passed."""
    require_approval: Flag = True
    """Needs a member's approval of the very commit to be merged."""
    delete_branch: Flag = True
    """Deletes the branch afterwards."""


class MergeCompletion(Reaction):
    """Moves the issue to a terminal state once its pull request is merged."""

    max_retries: Count = 2
    """Has no effect here."""
    target_state: str = ""
    """The terminal state that the issue gets once its pull request is merged."""


class LabelCommands(Watcher):
    """Labels that a person puts on the pull request to start a run."""

    review_label: str = "sortie:review"
    """On the pull request, has the agent review it. Empty turns that off."""
    fix_label: str = "sortie:fix"
    """On the pull request, has the agent work through its open comments."""


class Reactions(Section):
    """What Sortie does about events on a pull request after the handoff."""

    model_config = ConfigDict(extra="forbid")

    ci_failure: CiFailure = Field(default_factory=CiFailure)
    review_comments: ReviewComments = Field(default_factory=ReviewComments)
    bot_review: BotReview = Field(default_factory=BotReview)
    merge_conflicts: MergeConflicts = Field(default_factory=MergeConflicts)
    auto_merge: AutoMerge = Field(default_factory=AutoMerge)
    merge_completion: MergeCompletion = Field(default_factory=MergeCompletion)
    label_commands: LabelCommands = Field(default_factory=LabelCommands)

    def enabled(self) -> Iterator[tuple[str, Watcher]]:
        """The key and settings of each block that names a provider, which turns it on."""
        return ((name, settings) for name, settings in self if settings.provider)

    def watching(self) -> Iterator[tuple[str, str, Watcher]]:
        """Each kind of reaction that is on, with the key and the settings of its block.

        The block `label_commands` holds two kinds, `label_review` and `label_fix`.
        """
        labels = {
            "label_review": self.label_commands.review_label,
            "label_fix": self.label_commands.fix_label,
        }
        for key, settings in self.enabled():
            kinds = filter(labels.get, labels) if key == "label_commands" else [key]
            yield from ((kind, key, settings) for kind in kinds)

    def fix(self, kind: FeedbackKind) -> Fix | None:
        """The settings for this kind of feedback. None for the two label commands."""
        settings: Fix | None = getattr(self, kind, None)
        return settings
