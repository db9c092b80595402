"""The `dispatch` block."""

from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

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
    next: str = ""
    """The rule that takes the issue after a successful run."""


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
        """The names of a rule and of those that follow it through `next`."""
        chain, rule = {first.name: first}, self.by_name.get(first.next)
        while rule and rule.name not in chain:
            chain[rule.name] = rule
            rule = self.by_name.get(rule.next)
        return list(chain)

    @cached_property
    def chains(self) -> list[list[str]]:
        """From each rule that has a `next`, the longest first."""
        return sorted((self.chain(rule) for rule in self.rules if rule.next), key=len, reverse=True)

    @property
    def longest_chain(self) -> int:
        return len(self.chains[0]) if self.chains else 1
