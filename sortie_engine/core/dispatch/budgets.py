"""What one issue may use."""

from dataclasses import replace
from typing import Any

from sortie_engine.core import notifications
from sortie_engine.core.decision import Decision
from sortie_engine.core.events import IssueRead
from sortie_engine.core.holds import BUDGET_SETTINGS, Hold, hold
from sortie_engine.core.record import Record, Spend, Totals
from sortie_engine.workflow.schema import AgentSettings


def overspent(totals: Totals, agent: AgentSettings) -> Hold | None:
    """The limits that also stop a live run."""
    if agent.max_cost_usd and totals.micro_usd >= round(agent.max_cost_usd * 1e6):
        return hold("money_budget", used=totals.micro_usd / 1e6, limit=agent.max_cost_usd)
    if agent.max_tokens and totals.tokens >= agent.max_tokens:
        return hold("token_budget", used=totals.tokens, limit=agent.max_tokens)
    return None


def within_limits(decision: Decision, _: IssueRead) -> bool:
    totals, agent = decision.record.totals, decision.config.agent
    held = overspent(totals, agent)
    if not held and 0 < agent.max_sessions <= totals.sessions:
        held = hold("session_budget", used=totals.sessions, limit=agent.max_sessions)
    if held:
        decision.hold(held)
        if decision.record.budget_announced != held.code:
            setting = BUDGET_SETTINGS[held.code]
            message = "candidate held by budget ceiling"
            decision.log("warn", message, reason=held.code, ceiling_setting=setting)
            notifications.budget_held(decision, held, setting)
    decision.set(budget_announced=held.code if held else "")
    return not held


def charge(decision: Decision, spend: Spend) -> None:
    """Counts a live run's spend as it grows, so that a crash loses none of it."""
    earlier, before = decision.run.spend, decision.record.totals
    totals = replace(
        before,
        tokens=before.tokens + spend.budget_tokens - earlier.budget_tokens,
        micro_usd=before.micro_usd + spend.micro_usd - earlier.micro_usd,
    )
    decision.set(totals=totals)
    decision.set_run(spend=spend)
    agent = decision.config.agent
    if before.tokens < _warning_tokens(agent) <= totals.tokens:
        decision.log("warn", "token warning threshold reached", used_tokens=totals.tokens)
    if agent.has_cost_limit and earlier.is_priced and not spend.is_priced:
        decision.log("warn", "no price known for a model; its cost counts as 0. Set token_rates")


def _warning_tokens(agent: AgentSettings) -> int:
    return -(-agent.max_tokens * agent.token_warning_percent // 100)


def report(record: Record, agent: AgentSettings) -> dict[str, Any]:
    """The answer of the `cost_budget` tool."""
    totals, run = record.totals, record.run
    is_complete = not totals.unmeasured_sessions and (not run or run.spend.is_measured)
    answer: dict[str, Any] = {
        "used_tokens": totals.tokens,
        "budget_tokens": agent.max_tokens,
        "remaining_tokens": max(agent.max_tokens - totals.tokens, 0) if agent.max_tokens else None,
        "used_sessions": totals.sessions - bool(record.lease and run and record.lease.claimant),
        "budget_sessions": agent.max_sessions,
        "unmeasured_sessions": totals.unmeasured_sessions,
        "used_tokens_complete": is_complete,
    }
    if warning := _warning_tokens(agent):
        answer |= {"warning_tokens": warning, "warning_reached": totals.tokens >= warning}
    if agent.max_cost_usd:
        is_priced = not totals.unpriced_sessions and (not run or run.spend.is_priced)
        answer |= {
            "used_usd": totals.micro_usd / 1e6,
            "budget_usd": agent.max_cost_usd,
            "remaining_usd": max(round(agent.max_cost_usd - totals.micro_usd / 1e6, 6), 0),
            "used_usd_complete": is_complete and is_priced,
        }
    return answer
