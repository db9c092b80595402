"""Chooses the limits of a new workflow: dollars where they are a bill, and otherwise tokens."""

from collections.abc import Mapping

# The kinds that have subscriptions, and the variables with which each is billed by use instead.
_BILLED_BY = {
    "claude-code": (
        *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        *("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"),
    ),
    "codex": ("CODEX_API_KEY", "OPENAI_API_KEY"),
    "copilot-cli": ("COPILOT_PROVIDER_BASE_URL",),
}
_TOKENS_A_DOLLAR = 200_000  # Roughly, for a coding session without its cache reads.
_DAILY_COST_USD = 50


def is_on_subscription(agent: str, environ: Mapping[str, str]) -> bool:
    return agent in _BILLED_BY and not any(map(environ.get, _BILLED_BY[agent]))


def settings(cost_usd: int, agents: set[str], subscribed: frozenset[str]) -> dict[str, int]:
    """The keys under `agent`. Where only some of the agents are billed, both kinds apply."""
    tokens = {"max_tokens": cost_usd * _TOKENS_A_DOLLAR}
    dollars = {"max_cost_usd": cost_usd, "max_daily_cost_usd": _DAILY_COST_USD}
    return (tokens if subscribed else {}) | (dollars if agents - subscribed else {})
