"""The settings of WORKFLOW.md. The docstrings become the JSON Schema that editors show."""

from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from sortie_engine.workflow.hosts import Host, PassedNames
from sortie_engine.workflow.settings.aws import Ecs, StoreSettings
from sortie_engine.workflow.settings.dispatch import Dispatch, Rule
from sortie_engine.workflow.settings.fields import (
    Count,
    Dollars,
    Flag,
    Integer,
    Name,
    OneOrMore,
    Positive,
    Script,
    Section,
    State,
    Text,
    TextOrNumber,
    VariableName,
    zero_means,
)
from sortie_engine.workflow.settings.pulls import PullRequestSettings, Reactions
from sortie_engine.workflow.settings.service import (
    Deployment,
    Logging,
    PriceTable,
    Rates,
    Retention,
    Server,
)

EventName = Literal[
    "session.started",
    "session.completed",
    "session.stopped",
    "session.failed",
    "stage.advanced",
    "stage.not_advanced",
    "budget.held",
    "issue.parked",
    "escalation.ci_failure",
    "escalation.review_comments",
    "escalation.bot_review",
    "escalation.merge_conflicts",
    "escalation.auto_merge",
    "escalation.merge_completion",
    "auto_merge.merged",
    "agent.message",
]
EVENTS: tuple[str, ...] = get_args(EventName)


class LegacyComments(Section):
    on_dispatch: Flag = False
    """Deprecated: list `session.started` in a `tracker_comment` notification."""
    on_completion: Flag = False
    """Deprecated: list `session.completed` and `session.stopped`."""
    on_failure: Flag = False
    """Deprecated: list `session.failed`."""


def _secrets(listed: tuple[str, ...]) -> tuple[str, ...]:
    if len(listed) > 2:
        raise ValueError("takes one secret, or a list of the new one and the old")
    return tuple(filter(None, listed))


class TrackerSettings(Section):
    kind: str = ""
    """Which tracker holds the tickets."""
    endpoint: str = ""
    """The base URL of its API."""
    api_key: str = Field("", repr=False)
    """Its token, usually written as `$VARIABLE`."""
    app_id: TextOrNumber = ""
    """GitHub only: the id or client id of a GitHub App to log in as, instead of `api_key`."""
    private_key: str = Field("", repr=False)
    """That App's private key in PEM form, usually written as `$VARIABLE`."""
    webhook_secret: Annotated[OneOrMore, AfterValidator(_secrets)] = Field((), repr=False)
    """Verifies deliveries; without it they are refused. To rotate it, list the new and the old."""
    project: str = ""
    """The repository or project, such as `owner/repo`."""
    api_version: TextOrNumber = "3"
    """Jira only: "3" for Cloud, "2" for Data Center."""
    active_states: tuple[State, ...] = ()
    """States in which an issue is given to an agent."""
    terminal_states: tuple[State, ...] = ()
    """States that stop a run and delete its workspace."""
    query_filter: str = ""
    """Narrows which active issues are taken, in the tracker's own query syntax."""
    handoff_state: State | None = None
    """The state written after a successful run."""
    in_progress_state: State | None = None
    """The active state written when a run starts."""
    no_change_state: State | None = None
    """The state written after `no-change-needed`. Default: the handoff state."""
    handoff_evidence: Literal["observed", "strict", "off"] = "observed"
    """Whether a handoff needs a commit or a changed file."""
    priority_labels: dict[Text, Annotated[int, Field(strict=True)]] = Field(default_factory=dict)
    """Gives issues with these labels a priority. The smallest number goes first."""
    comments: LegacyComments = Field(default_factory=LegacyComments)


class Polling(Section):
    interval_ms: Integer = 0
    """Time between sweeps. Default: 5 minutes while webhooks work, otherwise 30 seconds."""


def _retention(days: int) -> int:
    if 0 < days < 30:
        raise ValueError("must be 0 (keep) or at least 30")
    return days


class WorkspaceSettings(Section):
    root: str = ""
    """The folder that holds one workspace for each issue. Default: under the temp folder."""
    repo: Flag | str = False
    """A repository to clone, branch and push: its URL, or `true` for the tracker's own."""
    retention_days: Annotated[Count, AfterValidator(_retention)] = 0
    """Deletes a workspace this long after its last run. 0 keeps it until the issue ends."""


class HooksSettings(Section):
    after_create: Script = ""
    """Shell script run once in a new, empty workspace. A failure fails the run."""
    before_run: Script = ""
    """Shell script run before each run. A failure fails the run."""
    after_run: Script = ""
    """Shell script run after each run, before the handoff. A failure is logged."""
    before_remove: Script = ""
    """Shell script run before a workspace is deleted. A failure is logged."""
    timeout_ms: Annotated[Integer, AfterValidator(lambda ms: ms if ms > 0 else 60_000)] = 60_000
    """Time limit for each hook."""
    pass_env: tuple[VariableName, ...] = ()
    """Variables that every hook gets, besides those that its script names."""


def _argv(command: Any) -> Any:
    return command.split() or None if isinstance(command, str) else command


class AgentSettings(Section):
    kind: Text = "claude-code"
    """Which agent program does the work."""
    command: Annotated[
        Annotated[tuple[Text, ...], Field(min_length=1)] | None,
        BeforeValidator(_argv, json_schema_input_type=str | list[str]),
    ] = None
    """How to start it: words separated by blanks, or an exact list. No shell is involved."""
    pass_env: tuple[VariableName, ...] = ()
    """Variables that the agent gets, besides those it needs to log in."""
    max_turns: Annotated[Count, zero_means(20)] = 20
    """Prompts sent in one run."""
    max_concurrent_agents: Annotated[Count, zero_means(10)] = 10
    """Runs at one time."""
    max_concurrent_agents_by_state: dict[str, Positive] = Field(default_factory=dict)
    """Runs at one time for issues in a given state."""
    turn_timeout_ms: Positive = 3_600_000
    """Time limit for one turn."""
    read_timeout_ms: Annotated[Count, zero_means(5000)] = 5000
    """How long the agent program may take to answer a request, or to exit when asked."""
    stall_timeout_ms: Integer = 300_000
    """The longest silence from the agent. 0 turns the check off."""
    stop_grace_ms: Annotated[Positive, Field(le=9_223_372_036_854)] = 5000
    """Time between asking the agent to stop and killing it."""
    max_retry_backoff_ms: Annotated[Count, zero_means(300_000)] = 300_000
    """The longest wait before a retry."""
    max_sessions: Count = 0
    """Runs for one issue, over its whole life. 0 is no limit."""
    max_tokens: Count = 0
    """Tokens for one issue, cache reads excluded. Also stops a live run."""
    token_warning_percent: Annotated[Count, Field(le=99)] = 0
    """Warns at this share of `max_tokens`."""
    max_cost_usd: Dollars = 0
    """Cost of one issue. Also stops a live run."""
    max_daily_cost_usd: Dollars = 0
    """Cost of all issues in a UTC day. Nothing new starts beyond it."""
    max_weekly_cost_usd: Dollars = 0
    """The same for a week, from Monday."""
    max_monthly_cost_usd: Dollars = 0
    """The same for a month."""
    max_consecutive_absences: Positive = 3
    """Runs in a row without evidence of work before the issue is parked."""
    max_unattended_runs: Positive | None = None
    """Runs with no gesture from a person before a park. Default: 10, or twice the longest chain."""

    @property
    def has_cost_limit(self) -> bool:
        return any(value for key, value in self if key.endswith("cost_usd"))


class CommentFeed(Section):
    enabled: Flag = True
    """Before each turn, gives the agent the comments that it has not seen."""
    authors: Literal["members", "all"] = "members"
    """Whose comments the agent may read."""
    include_authors: tuple[Name, ...] = ()
    """Accounts whose comments always count."""
    exclude_authors: tuple[Name, ...] = ()
    """Accounts whose comments never count."""


class Notification(Section):
    """Any other key belongs to the kind, such as `webhook_url`."""

    model_config = ConfigDict(extra="allow")

    kind: Text
    """Where to send."""
    events: tuple[EventName, ...] | None = None
    """What to send."""
    max_per_session: Annotated[Count, zero_means(20)] = 20
    """How often the agent may call `notify_operator` in one run."""


class SelfReview(Section):
    enabled: Flag = False
    """After its last turn, the agent reviews its own change."""
    verification_commands: tuple[Text, ...] = ()
    """Shell commands whose results the review sees."""
    max_iterations: Annotated[Positive, Field(le=10)] = 3
    """Rounds of review."""
    verification_timeout_ms: Positive = 120_000
    """Time limit for each command."""
    max_diff_bytes: Positive = 102_400
    """How much of the diff the review sees."""
    reviewer: Literal["same"] = "same"
    """The reviewer is the session that did the work."""


class Trust(Section):
    model_config = ConfigDict(extra="forbid")

    triggers: Literal["members", "anyone"] = "members"
    """With `members`, an outsider's issue waits until a member has put it in an active state."""


class ToolsSettings(Section):
    model_config = ConfigDict(extra="forbid")

    write_scope: Literal["issue", "project"] = "issue"
    """Which issues `tracker_api` may change: the run's own, or any in the project."""


class Worker(Section):
    model_config = ConfigDict(extra="forbid")

    lease_ms: Annotated[Positive, Field(ge=1000)] = 120_000
    """How long a run goes on without contact with the service."""
    ssh_hosts: tuple[Host, ...] = ()
    """Machines to run on: `[user@]host[:port]`, or OpenSSH aliases."""
    max_concurrent_agents_per_host: Positive | None = None
    """Runs on one host at a time, from all workflows."""
    ssh_key: str = Field("", repr=False)
    """A private key, usually written as `$VARIABLE`. Default: those that `ssh` would use."""
    ssh_command: str = ""
    """A `sortie` that is on the hosts already. Default: Sortie installs itself there."""
    ssh_strict_host_key_checking: Literal["accept-new", "yes", "no"] = "accept-new"
    """`accept-new` refuses a changed host key, `yes` an unknown one too, and `no` neither."""
    ssh_known_hosts: str = ""
    """Lines in the format of `known_hosts`. They count besides OpenSSH's own files."""
    ssh_pass_env: PassedNames = ()
    """Variables that an agent on a host gets, besides `agent.pass_env`."""
    ssh_disallow_pass_env: tuple[VariableName, ...] = ()
    """Variables that are never sent to a host."""
    ecs: Ecs = Field(default_factory=Ecs)


class Config(Section):
    """Any other key is a block of settings, named after a tracker or agent kind."""

    model_config = ConfigDict(extra="allow", title="Sortie workflow")

    name: Annotated[str, Field(pattern=r"^([A-Za-z0-9][A-Za-z0-9._-]{0,99})?$")] = ""
    """The workflow's namespace in the store. Default: made from tracker kind and project."""
    template_syntax: Literal["go", "jinja"] = "go"
    """The language of prompts. A file that ends in `.j2` is always Jinja."""
    env_file: str = ""
    """A file of `SORTIE_*` variables, relative to the workflow. `--env-file` replaces it."""
    db_path: str = ""
    """The SQLite file, relative to the workflow. Default: `.sortie.db`."""
    tracker: TrackerSettings = Field(default_factory=TrackerSettings)
    polling: Polling = Field(default_factory=Polling)
    workspace: WorkspaceSettings = Field(default_factory=WorkspaceSettings)
    hooks: HooksSettings = Field(default_factory=HooksSettings)
    agent: AgentSettings = Field(default_factory=AgentSettings)
    dispatch: Dispatch = Field(default_factory=Dispatch)
    comment_feed: CommentFeed = Field(default_factory=CommentFeed)
    notifications: tuple[Notification, ...] = ()
    """Where events are sent."""
    self_review: SelfReview = Field(default_factory=SelfReview)
    pull_request: PullRequestSettings | None = None
    """Opens a pull request at the handoff. `{}` takes the defaults."""
    reactions: Reactions = Field(default_factory=Reactions)
    trust: Trust = Field(default_factory=Trust)
    tools: ToolsSettings = Field(default_factory=ToolsSettings)
    worker: Worker = Field(default_factory=Worker)
    deployment: Deployment = Field(default_factory=Deployment)
    store: StoreSettings = Field(default_factory=StoreSettings)
    server: Server = Field(default_factory=Server)
    logging: Logging = Field(default_factory=Logging)
    retention: Retention = Field(default_factory=Retention)
    token_rates: dict[str, Rates] = Field(default_factory=dict)
    """Prices by model or agent kind, for agents that report no cost themselves."""
    price_table: PriceTable = Field(default_factory=PriceTable)

    @property
    def default_agent(self) -> str:
        return self.dispatch.default.agent or self.agent.kind

    @property
    def routes(self) -> list[tuple[str, Rule | None]]:
        """The default agent, then each rule with its agent."""
        named = [(rule.agent or self.default_agent, rule) for rule in self.dispatch.rules]
        return [(self.default_agent, None), *named]

    @property
    def agents_in_use(self) -> list[str]:
        return list(dict(self.routes))

    @property
    def parking_label(self) -> str:
        return self.reactions.review_comments.escalation_label

    def block(self, kind: str) -> dict[str, Any]:
        """The top-level block named after a tracker or agent kind, as it was written."""
        block = (self.model_extra or {}).get(kind)
        return block if isinstance(block, dict) else {}

    def rule(self, name: str) -> Rule | None:
        return self.dispatch.by_name.get(name)

    @property
    def hop_limit(self) -> int:
        return self.dispatch.max_consecutive_hops or max(10, self.dispatch.longest_chain - 1)

    @property
    def unattended_limit(self) -> int:
        return self.agent.max_unattended_runs or max(10, 2 * self.dispatch.longest_chain)

    def agent_settings(self, kind: str, rule: Rule | None) -> dict[str, Any]:
        """The rule's block laid over the top-level one. A null removes a key."""
        overlay = (rule.model_extra or {}).get(kind) if rule else None
        merged = self.block(kind) | (overlay if isinstance(overlay, dict) else {})
        return {key: value for key, value in merged.items() if value is not None}
