"""What is running, waiting and parked now."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import get_args

from sortie_engine import __version__
from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.intake.sweep import sweep_state
from sortie_engine.control.intake.webhooks import last_delivery_at
from sortie_engine.control.reconcile.capacity import read_capacity
from sortie_engine.control.storage.transaction import TOKEN_COUNTS
from sortie_engine.core.dispatch import admission
from sortie_engine.core.dispatch.admission import Capacity
from sortie_engine.core.holds import Hold, hold
from sortie_engine.core.record import Record
from sortie_engine.core.runs.model import Run
from sortie_engine.core.times import Millis, moment
from sortie_engine.operations.queries import ListName
from sortie_engine.operations.views import attention, health, history, rows
from sortie_engine.operations.views.shapes import Json, time

LISTS = get_args(ListName)
ROWS_MAX = 50  # Of each list and workflow. `issues` pages through the rest.
_SUMS = ("active_estimated_cost_usd", "cost_unpriced_running", "spent_today_usd")
_STARTING = hold("starting")


async def members(context: WorkflowContext) -> dict[str, list[str]]:
    """The ids in each list, and under "attention" those that need a person."""
    ids: dict[str, list[str]] = defaultdict(list)
    lives, watched = await asyncio.gather(context.tables.live.all(), context.tables.watched.names())
    for issue_id, live in lives.items():
        ids[rows.list_of(live.phase, live.hold)].append(issue_id)
        if live.needs_a_person:
            ids["attention"].append(issue_id)
    ids["pending_reactions"] = watched
    return ids


async def records(context: WorkflowContext, issue_ids: Iterable[str]) -> dict[str, Record]:
    loaded = await asyncio.gather(*map(context.tables.record, dict.fromkeys(issue_ids)))
    return {record.issue_id: record for record in loaded}


def _regrouped(
    ids: dict[str, list[str]], known: dict[str, Record]
) -> tuple[dict[str, list[Record]], dict[str, int]]:
    """The lists and their lengths. A record may have moved on since its id was read."""
    listed: dict[str, list[Record]] = {name: [] for name in (*LISTS, "attention")}
    for record in known.values():
        for name in rows.lists_with(record):
            listed[name].append(record)
    return listed, {
        name: len(found) + sum(issue_id not in known for issue_id in ids[name])
        for name, found in listed.items()
    }


async def of_one(context: WorkflowContext) -> Json:
    workflow, tables, now = context.workflow, context.tables, context.clock()
    ids, (swept, delivered_at), capacity, acknowledged, today, usage = await asyncio.gather(
        members(context),
        asyncio.gather(sweep_state(context), last_delivery_at(context)),
        read_capacity(context, at_least=ROWS_MAX),
        tables.acknowledged.all(),
        tables.spend.get(str(moment(now).date())),
        tables.usage.all(),
    )
    queue = {
        entry.issue_id: held or _STARTING
        for entry, held in admission.admit(capacity, workflow, now)
    }
    first = {name: ids[name][:ROWS_MAX] for name in (*LISTS, "attention")}
    first["held"] = list(dict.fromkeys([*list(queue)[: ROWS_MAX // 2], *first["held"]]))[:ROWS_MAX]
    known = await records(context, chain(first["held"], ids["running"], *first.values()))
    listed, counts = _regrouped(ids, known)
    shown = {name: listed[name][:ROWS_MAX] for name in first}
    items = attention.for_service(context, capacity, swept)
    items += (item for record in shown["attention"] for item in attention.for_issue(record))
    unread = sum(item["id"] not in acknowledged for item in items)
    runs = [record.run for record in listed["running"] if record.run]
    one: Json = {
        "counts": counts | {"attention": unread + counts["attention"] - len(shown["attention"])},
        **{
            name: [rows.row(context, r, queue.get(r.issue_id, rows.IN_LINE)) for r in shown[name]]
            for name in LISTS[:-1]
        },
        "pending_reactions": [
            row for r in shown["pending_reactions"] for row in rows.reactions(context, r)
        ],
        "attention": [item | {"acknowledged_at": acknowledged.get(item["id"])} for item in items],
        "active_estimated_cost_usd": sum(run.spend.micro_usd for run in runs) / 1e6,
        "spend_ceiling": [
            {
                "reason": w.code,
                "used_usd": w.used_usd,
                "budget_usd": w.limit_usd,
                "resets_at": time(w.resets_at),
            }
            for w in capacity.windows
        ],
        "cost_unpriced_running": sum(not run.spend.is_priced for run in runs),
        "spent_today_usd": today / 1e6,
        "agent_totals": _agent_totals(usage, runs, context.clock()),
        "rate_limits": _rate_limits(capacity),
    }
    for row in one["held"]:
        row["hold"]["resets_at"] = _resets_at(capacity, queue.get(row["issue_id"]))
    active = {"active": _active(context, one, known)}
    return one | active | health.of(context, swept, delivered_at, shown["attention"])


async def intake(context: WorkflowContext) -> Json:
    ids, swept, delivered_at = await asyncio.gather(
        members(context), sweep_state(context), last_delivery_at(context)
    )
    needy = await records(context, ids["attention"][:ROWS_MAX])
    return health.of(context, swept, delivered_at, needy.values())


def _agent_totals(usage: dict[str, int], runs: Sequence[Run], now: Millis) -> Json:
    """Of every run so far, the live ones included."""
    ended = Counter(usage)
    tokens = {n: ended[n] + sum(getattr(run.spend, n) for run in runs) for n in TOKEN_COUNTS}
    elapsed = sum(now - run.started_at for run in runs)
    return tokens | {
        "total_tokens": tokens["input_tokens"] + tokens["output_tokens"],
        "seconds_running": (ended["duration_ms"] + elapsed) / 1000,
        "unmeasured_sessions": ended["unmeasured_sessions"],
        "running_unreported": sum(not run.spend.is_measured for run in runs),
    }


def _resets_at(capacity: Capacity, held: Hold | None) -> str | None:
    outages = (*capacity.agent_outages.values(), *capacity.host_outages.values())
    ends = [outage.until for outage in outages if outage.hold == held]
    ends += (window.resets_at for window in capacity.windows if held and window.code == held.code)
    return time(max(ends, default=0))


def _rate_limits(capacity: Capacity) -> Json:
    return {
        scope: {"status": "exhausted", "since": time(outage.since), "resets_at": time(outage.until)}
        for scope, outage in capacity.agent_outages.items()
        if outage.hold.code == "usage_limit"
    }


def _active(context: WorkflowContext, one: Json, known: dict[str, Record]) -> list[Json]:
    """Each issue once, under the first list that has it."""
    found: dict[str, Json] = {}
    for name in (name for name in LISTS if name != "held"):
        for row in one[name]:
            if (issue_id := row["issue_id"]) not in found:
                loop = rows.pull_request_loop(context, known[issue_id])
                found[issue_id] = row | {"status": name, "pr_loop": loop}
    return list(found.values())


async def of_all(contexts: Sequence[WorkflowContext]) -> Json:
    """The first workflow's state, with the lists and counts of all."""
    states = await asyncio.gather(*map(of_one, contexts))
    for context, one in zip(contexts, states, strict=True):
        # Not in `of_one`, which agents are shown: one must not read another's transcript.
        said = (history.last_message(context, row["dispatch_id"]) for row in one["running"])
        for row, text in zip(one["running"], await asyncio.gather(*said), strict=True):
            row["last_message"] = text
    own = ("workflow", "config", "webhooks", "health", "spend_ceiling")
    return states[0] | {
        "generated_at": time(contexts[0].clock()),
        "version": __version__,
        **{name: [row for one in states for row in one[name]] for name in (*LISTS, "attention")},
        "counts": {
            name: sum(one["counts"][name] for one in states) for name in states[0]["counts"]
        },
        **{name: sum(one[name] for one in states) for name in _SUMS},
        "active": [row for one in states for row in one["active"]],
        "agent_totals": {
            name: sum(one["agent_totals"][name] for one in states)
            for name in states[0]["agent_totals"]
        },
        "rate_limits": {
            scope: limit for one in states for scope, limit in one["rate_limits"].items()
        },
        "workflows": [{key: one[key] for key in own} for one in states],
    }
