"""Chooses the rule, and with it the agent and the prompt, for an issue."""

import operator
from collections.abc import Callable
from typing import Any

from sortie_engine.core.dispatch.model import Hop, Route
from sortie_engine.core.issue import Issue, among
from sortie_engine.workflow.model import Workflow
from sortie_engine.workflow.patterns import has_phrase, matches_glob
from sortie_engine.workflow.schema import Config
from sortie_engine.workflow.settings.dispatch import Match, PriorityMatch, Rule

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq,
    "lt": operator.lt,
    "lte": operator.le,
    "gt": operator.gt,
    "gte": operator.ge,
    "in_": lambda priority, allowed: priority in allowed,
}


def staged_rules(issue: Issue, config: Config) -> list[Rule]:
    """The rules whose stage labels the issue carries."""
    return [rule for rule in config.dispatch.rules if rule.stage and issue.has_label(rule.stage)]


def choose_rule(issue: Issue, config: Config, hop: Hop | None) -> Rule | None:
    """The stage just hopped to; else the furthest stage labelled; else the first that matches."""
    staged = staged_rules(issue, config)
    names = {rule.name for rule in staged}
    if hop and (hop.target in names or not hop.label) and (target := config.rule(hop.target)):
        return target
    furthest = (rule for rule in staged if names.isdisjoint(config.dispatch.chain(rule)[1:]))
    matching = (r for r in config.dispatch.rules if not r.stage and matches(r.match, issue))
    return next(furthest, None) or next(iter(staged), None) or next(matching, None)


def route(issue: Issue, config: Config, hop: Hop | None) -> Route:
    """The rule, agent and prompt that the workflow gives the issue as it is now."""
    rule, default = choose_rule(issue, config, hop) or Rule(), config.dispatch.default
    return Route(rule.name, rule.agent or config.default_agent, rule.template or default.template)


def still_exists(chosen: Route, workflow: Workflow) -> bool:
    """Whether a route from before a reload can still be run."""
    return chosen.template in workflow.templates and chosen.agent in workflow.config.agents_in_use


def reasons(issue: Issue, config: Config, hop: Hop | None) -> list[tuple[str, str]]:
    """Each rule, and why it is not chosen. For the one that is, the reason is empty."""
    chosen = choose_rule(issue, config, hop)

    def why_not(rule: Rule) -> str:
        if rule is chosen:
            return ""
        if rule.stage and not issue.has_label(rule.stage):
            return f'the issue lacks the label "{rule.stage}"'
        if misfits := _misfits(rule.match, issue):
            return f"{' and '.join(misfits)} did not match"
        return "another rule comes first"

    rules = [
        (rule.name or f"rule {n}", why_not(rule)) for n, rule in enumerate(config.dispatch.rules, 1)
    ]
    return [*rules, ("the default", "")] if rules and not chosen else rules


def matches(match: Match | None, issue: Issue) -> bool:
    """Whether the issue meets every condition of a rule's `match`."""
    return not _misfits(match, issue)


def _misfits(match: Match | None, issue: Issue) -> list[str]:
    if match is None:
        return []
    fits = {
        "labels": _any_glob(match.labels, issue.labels),
        "identifier": _any_glob(match.identifier, (issue.identifier,)),
        "issue_type": among(issue.issue_type, match.issue_type),
        "assignee": among(issue.assignee, match.assignee),
        "priority": match.priority and _priority_fits(match.priority, issue.priority),
        "title": any(has_phrase(issue.title, phrase) for phrase in match.title or ()),
    }
    return [key for key, wanted in match if wanted and not fits[key]]


def _any_glob(patterns: tuple[str, ...], values: tuple[str, ...]) -> bool:
    return any(matches_glob(value, pattern) for pattern in patterns for value in values)


def _priority_fits(match: PriorityMatch, priority: int | None) -> bool:
    name, bound = next((name, bound) for name, bound in match if bound is not None)
    return priority is not None and bool(_COMPARISONS[name](priority, bound))
