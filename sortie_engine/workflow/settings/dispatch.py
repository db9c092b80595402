"""The `dispatch` block."""

import re
from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from sortie_engine.workflow import limits
from sortie_engine.workflow.patterns import glob
from sortie_engine.workflow.settings.fields import (
    Flag,
    Integer,
    Name,
    OneOrMore,
    Phrases,
    Positive,
    Section,
    Text,
)

HANDOFF = "handoff"
"""The target that ends a chain, unless a rule has this name."""
_OUTCOME = re.compile(r"[a-z][a-z0-9_-]{0,49}")


class PriorityMatch(Section):
    """A comparison with the issue's priority. It takes exactly one of these keys."""

    model_config = ConfigDict(extra="forbid")

    eq: Integer | None = None
    lt: Integer | None = None
    lte: Integer | None = None
    gt: Integer | None = None
    gte: Integer | None = None
    in_: tuple[Integer, ...] | None = Field(None, alias="in")

    @model_validator(mode="after")
    def _one_operator(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("takes exactly one of eq, lt, lte, gt, gte and in")
        return self


def _globs(patterns: tuple[str, ...]) -> tuple[str, ...]:
    for pattern in patterns:
        glob(pattern)
    return patterns


class Match(Section):
    """The conditions under which a rule takes an issue."""

    model_config = ConfigDict(extra="forbid")

    labels: Annotated[OneOrMore, AfterValidator(_globs)] = ()
    """Globs; one must match a label."""
    identifier: Annotated[OneOrMore, AfterValidator(_globs)] = ()
    """Globs; one must match the issue's key or number."""
    issue_type: OneOrMore = ()
    """Issue types; one must be the issue's."""
    assignee: OneOrMore = ()
    """Accounts; one must be the assignee."""
    priority: PriorityMatch | None = None
    """A comparison, such as `{lte: 2}`."""
    title: Phrases | None = None
    """Phrases; one must appear in the title as whole words."""

    @property
    def is_empty(self) -> bool:
        return not any(value for _, value in self)


def _next(value: object) -> object:
    if isinstance(value, str):
        return value
    if not isinstance(value, dict) or not value:
        raise ValueError("must be a rule's name, or a map such as {changes: build, fine: handoff}")
    for outcome, target in value.items():
        if outcome == "blocked":
            raise ValueError('cannot name the outcome "blocked", which is a question to a person')
        if not _OUTCOME.fullmatch(str(outcome)):
            raise ValueError(
                f'has the outcome "{outcome}". Use one word in lower case, a-z, 0-9, - or _'
            )
        if not isinstance(target, str) or not target:
            raise ValueError(f'must give "{outcome}" the name of a rule, or {HANDOFF}')
    return value


class Rule(Section):
    """Any other key is a block of settings, named after the agent kind that the rule runs."""

    model_config = ConfigDict(extra="allow")

    name: Annotated[str, Field(pattern=r"^([a-z][a-z0-9_-]*)?$")] = ""
    """Needed with `stage`, `next` or a block of settings."""
    match: Match | None = None
    """Which issues the rule takes. All keys must match."""
    agent: str = ""
    """The agent kind."""
    template: str = ""
    """The prompt file, relative to the workflow."""
    repo: Flag | str = False
    """The repository for the issues that this rule takes, in place of `workspace.repo`."""
    stage: Name | None = None
    """A label that selects this rule."""
    next: Annotated[str | dict[str, str], BeforeValidator(_next)] = ""
    """The rule that takes the issue after a successful run, or a map from outcomes to rules."""
    approval: Flag = False
    """Posts the stage's result on the issue, and goes on only once a member has approved it."""
    create_issue: Flag = False
    """Lets the agent file sub-issues, for which its issue then waits."""

    @property
    def outcomes(self) -> dict[str, str]:
        """The target of each outcome that `next` names."""
        return self.next if isinstance(self.next, dict) else {}

    @property
    def targets(self) -> list[str]:
        return list(self.outcomes.values()) or [str(self.next)] * bool(self.next)


class DefaultRule(Section):
    """What applies when no rule matches, or when the rule leaves a key out."""

    model_config = ConfigDict(extra="forbid")

    agent: str = ""
    """The agent kind where a rule names none."""
    template: str = ""
    """The prompt file where a rule names none."""


class Dispatch(Section):
    """Chooses the agent and the prompt for each issue, and chains stages."""

    rules: Annotated[tuple[Rule, ...], Field(max_length=limits.RULES_MAX)] = ()
    """Choose the agent and prompt. A stage label wins; otherwise the first match does."""
    default: DefaultRule = Field(default_factory=DefaultRule)
    partials: tuple[Text, ...] = ()
    """Paths or globs of files whose blocks every template can call."""
    max_consecutive_hops: Positive | None = None
    """Automatic stage moves in a row. Default: 10, or the longest chain if more."""

    @cached_property
    def by_name(self) -> dict[str, Rule]:
        return {rule.name: rule for rule in reversed(self.rules) if rule.name}

    def chain(self, first: Rule) -> list[str]:
        """The names of a rule and of all that can follow it through `next`, the nearest first."""
        reached, names = [first], {first.name: None}
        for rule in reached:
            for target in (t for t in rule.targets if t in self.by_name and t not in names):
                reached.append(self.by_name[target])
                names[target] = None
        return list(names)

    @cached_property
    def has_branches(self) -> bool:
        return any(rule.outcomes for rule in self.rules)

    @cached_property
    def chains(self) -> list[list[str]]:
        """From each rule that has a `next`, the longest first."""
        return sorted((self.chain(rule) for rule in self.rules if rule.next), key=len, reverse=True)

    @property
    def longest_chain(self) -> int:
        return len(self.chains[0]) if self.chains else 1
