"""The JSON shapes that several views share."""

import json
from contextlib import suppress
from typing import Any

from sortie_engine.control.metrics import review_verdict
from sortie_engine.core.dispatch.model import Route
from sortie_engine.core.pulls.watch import Watch
from sortie_engine.core.record import Record
from sortie_engine.core.runs.model import RunSummary, Spend
from sortie_engine.core.times import Millis, rfc3339
from sortie_engine.workflow.settings.pulls import UPSTREAM_KINDS

Json = dict[str, Any]


def time(at: Millis | None) -> str | None:
    return rfc3339(at) if at else None


def tokens(spend: Spend) -> Json:
    counts = {
        "input_tokens": spend.input_tokens,
        "output_tokens": spend.output_tokens,
        "total_tokens": spend.input_tokens + spend.output_tokens,
        "cache_read_tokens": spend.cache_read_tokens,
        "cache_write_tokens": spend.cache_write_tokens,
    }
    return counts if spend.is_measured else dict.fromkeys(counts)


def cost(spend: Spend) -> Json:
    status = "estimated" if spend.is_priced else "partial" if spend.micro_usd else "unpriced"
    is_known = spend.is_measured and status != "unpriced"
    return {
        "estimated_cost_usd": spend.micro_usd / 1e6 if is_known else None,
        "cost_status": status if spend.is_measured else "unmeasured",
    }


def usage(spend: Spend) -> Json:
    uncached = spend.budget_tokens if spend.is_measured else None
    return {"tokens": tokens(spend), "uncached_tokens": uncached} | cost(spend)


def is_cost_complete(record: Record) -> bool:
    """If not, what the issue has cost is a lower bound."""
    totals, run = record.budget.totals, record.run
    is_live_priced = not run or run.spend.is_priced
    return is_live_priced and not (totals.unpriced_sessions or totals.unmeasured_sessions)


def tool_input(text: str) -> str:
    """The arguments of a tool call, for a person to read."""
    with suppress(ValueError, AttributeError, RecursionError):
        return "  ".join(map(str, json.loads(text).values()))
    return text


def issue(record: Record) -> Json:
    row: Json = {
        "workflow": record.workflow,
        "issue_id": record.issue_id,
        "issue_identifier": record.identifier,
    }
    if ticket := record.ticket:
        row |= {"issue_title": ticket.title, "issue_url": ticket.url}
        row |= {"issue_labels": ticket.labels, "state": ticket.state}
        row |= {"issue_type": ticket.issue_type}
    return row


def pull_request(watch: Watch) -> Json:
    about = {"number": watch.number, "repository": watch.repo, "url": watch.url}
    return about | {"branch": watch.own_branch, "head_sha": watch.head_sha}


def route(chosen: Route | None) -> Json:
    return {"rule_name": chosen.rule, "agent_kind": chosen.agent} if chosen else {}


def last_route(record: Record) -> Json:
    last = record.history.last_run
    return route(last.route) | {"configured_model": last.model} if last else {}


def reaction(kind: str) -> Json:
    """Nulls for a trigger that is no reaction."""
    key = "label_commands" if kind.startswith("label_") else kind
    name = UPSTREAM_KINDS.get(kind)
    return {"reaction_kind": name, "reaction_config_key": name and key}


def run(workflow: str, summary: RunSummary) -> Json:
    review, used = summary.review, usage(summary.spend)
    return {
        "workflow": workflow,
        "issue_id": summary.issue_id,
        "issue_identifier": summary.identifier,
        "issue_title": summary.title,
        "run_id": summary.id,
        "dispatch_id": summary.id,
        **route(summary.route),
        "configured_model": summary.model,
        "attempt": summary.attempt or None,
        "trigger": summary.trigger,
        **reaction(summary.trigger),
        "status": summary.status,
        "error": summary.error or None,
        "declared_outcome": summary.signal or None,
        "agent_text": summary.statement,
        "started_at": time(summary.started_at),
        "completed_at": time(summary.ended_at),
        "duration_seconds": (summary.ended_at - summary.started_at) / 1000,
        "turns_completed": summary.turns,
        **used,
        "model_usage": [{"model": summary.model} | used] if summary.spend.is_measured else [],
        "self_review": review
        and {
            "final_verdict": review_verdict(review),
            "total_iterations": review.iteration,
            "cap_reached": review.status == "cap_reached",
        },
        "session_id": summary.session_id,
        "ssh_host": summary.host,
        "chain_id": summary.chain_id,
    }
