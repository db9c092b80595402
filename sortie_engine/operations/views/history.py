"""What has happened: runs, transcripts and deliveries, newest first and a page at a time."""

import asyncio
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.metrics import NO_NAME
from sortie_engine.control.storage.rows import Receipt
from sortie_engine.control.storage.table import Table, stamp
from sortie_engine.control.storage.tables import Tables
from sortie_engine.core.record import Record, Running, Settling
from sortie_engine.core.runs.model import RunSummary
from sortie_engine.core.runs.stages import led_to
from sortie_engine.core.times import Millis
from sortie_engine.operations.views import attention, outlook, rows, shapes, stages
from sortie_engine.operations.views.shapes import Json, time
from sortie_engine.protocol import decode

_LOOKED_AT_MAX = 2000  # For one page. A rare filter gives short pages, with a cursor.
_BATCHES_A_PAGE = 100
_EVENTS_A_PAGE = 1000
_RECENT_EVENTS = 50
_MESSAGE_MAX_CHARS = 1000
_TICKET_KEYS = ("title", "url", "issue_type", "labels", "state")


class StoredRow(NamedTuple):
    name: str
    context: WorkflowContext
    body: str


async def newest(
    contexts: Sequence[WorkflowContext],
    table: Callable[[Tables], Table[Any]],
    cursor: str,
    limit: int,
    fits: Callable[[StoredRow], bool] | None = None,
    oldest: str = "",
) -> tuple[list[StoredRow], str | None]:
    reach, found, horizons = _LOOKED_AT_MAX if fits else limit + 1, [], []
    for context in contexts:
        items = await table(context.tables).page(after=cursor, limit=reach, backwards=True)
        found += [StoredRow(item.name, context, item.body) for item in items]
        horizons += [items[-1].name] if len(items) == reach else []
    horizon, page = max(horizons, default=""), list[StoredRow]()
    for item in sorted(found, key=lambda item: item.name, reverse=True):
        if item.name < max(horizon, oldest):
            break
        if not fits or fits(item):
            if len(page) == limit:
                return page, page[-1].name
            page.append(item)
    return page, horizon if horizon > oldest else None


def _in_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


class Wanted(NamedTuple):
    rule: str = ""
    status: str = ""
    stage: str = ""
    since: Millis | None = None
    until: Millis | None = None
    ended_since: Millis | None = None
    ended_until: Millis | None = None

    def test(self, text: str = "") -> Callable[[StoredRow], bool] | None:
        """A look at the stored JSON spares decoding most of the runs that do not fit."""
        if not (
            self.rule or self.status or self.stage or text or self.since or self.until is not None
        ):
            return None
        name = "" if self.rule == NO_NAME else self.rule
        rule, status, stage, part = map(_in_json, (name, self.status, self.stage, text.lower()))

        def fits(item: StoredRow) -> bool:
            _, context, body = item
            if '"next_stage":"' in body and stage not in body:
                return False
            if rule not in body or status not in body or (part and part not in body.lower()):
                return False
            run = decode(RunSummary, body)
            return (
                (not self.rule or name == run.route.rule)
                and (not self.stage or self.stage == led_to(context.workflow.config, run))
                and self.status in ("", run.status)
                and text.lower() in f"{run.identifier}\n{run.title}".lower()
                and run.started_at >= (self.since or 0)
                and (self.until is None or run.started_at < self.until)
            )

        return fits


async def runs(
    contexts: Sequence[WorkflowContext], issue_id: str, wanted: Wanted, cursor: str, limit: int
) -> Json:
    ends = [] if wanted.ended_until is None else [stamp(wanted.ended_until)]
    start = min([cursor, *ends] if cursor else ends, default="")
    oldest = stamp(max(wanted.since or 0, wanted.ended_since or 0))

    def table(tables: Tables) -> Table[RunSummary]:
        return tables.runs_of(issue_id) if issue_id else tables.history

    page, more = await newest(contexts, table, start, limit, wanted.test(), oldest)
    return {
        "runs": [rows.finished(item.context, decode(RunSummary, item.body)) for item in page],
        "next_cursor": more,
    }


async def runs_by_issue(
    contexts: Sequence[WorkflowContext], text: str, wanted: Wanted, cursor: str, limit: int
) -> Json:
    """Issues by the end of their latest run, which is the one that the filters look at."""
    page, more = await newest(
        contexts, lambda tables: tables.last_runs, cursor, limit, wanted.test(text)
    )
    last_runs = [(item.context, decode(RunSummary, item.body)) for item in page]
    return {"groups": await groups(last_runs), "next_cursor": more}


async def groups(last_runs: Sequence[tuple[WorkflowContext, RunSummary]]) -> list[Json]:
    async def group(context: WorkflowContext, last: RunSummary) -> Json:
        latest = await context.tables.runs_of(last.issue_id).newest(5)
        return {
            "workflow": context.name,
            "issue_id": last.issue_id,
            "issue_identifier": last.identifier,
            "issue_title": last.title,
            "runs": [rows.finished(context, run) for run in latest],
        }

    return await asyncio.gather(*(group(*pair) for pair in last_runs))


async def issue(context: WorkflowContext, record: Record) -> Json:
    totals, ticket = record.budget.totals, record.ticket
    attempt = (
        record.run.cause.attempt
        if record.run
        else record.plan.retry.attempt
        if record.plan.retry
        else 0
    )
    listed = next((name for name in rows.lists_with(record) if name != "attention"), "history")
    row, reactions = rows.row(context, record), list(rows.reactions(context, record))
    if listed == "running":
        row["last_message"] = await last_message(context, row["dispatch_id"])
    past, events = await asyncio.gather(
        runs([context], record.issue_id, Wanted(), "", 50), _recent_events(context, record)
    )
    return {
        **shapes.issue(record),
        "status": listed,
        "status_text": row["status_text"],
        "status_text_full": row["status_text"],
        "issue": {key: getattr(ticket, key) for key in _TICKET_KEYS} if ticket else {},
        "tracked": {},  # Upstream's is always empty, too.
        "stage_position": row["stage_position"],
        "next_outcomes": outlook.next_outcomes(context.workflow.config, record),
        "pr_loop": rows.pull_request_loop(context, record),
        "is_handed_off": rows.is_handed_off(context, record),
        "workspace": {"path": record.workspace.path or None, "host": record.workspace.host or None},
        "attempts": {"restart_count": max(attempt - 1, 0), "current_retry_attempt": attempt},
        **{
            name: row if listed == name else None
            for name in ("running", "budget_exhausted", "parked", "between_stages", "held")
        },
        "retry": row if listed == "retrying" else None,
        "pending_reactions": reactions,
        "pull_request": record.pull.request and asdict(record.pull.request),
        "attention": attention.for_issue(record),
        "recent_events": events,
        "last_error": (record.history.last_run and record.history.last_run.error) or None,
        "history": past
        | {
            "hops": list(stages.hops(record, past["runs"])),
            "last_stage": stages.last(past["runs"]),
            "totals": {
                "run_count": totals.sessions,
                "unmeasured_runs": totals.unmeasured_sessions,
                "uncached_tokens": totals.tokens,
                "estimated_cost_usd": totals.micro_usd / 1e6,
                "cost_complete": shapes.is_cost_complete(record),
            },
        },
    }


async def last_message(context: WorkflowContext, run_id: str) -> str:
    last = await context.tables.transcript_of(run_id).newest(1)
    return last[0].events[-1].text[:_MESSAGE_MAX_CHARS] if last else ""


async def _recent_events(context: WorkflowContext, record: Record) -> list[Json]:
    latest = (
        record.phase.run
        if isinstance(record.phase, Running | Settling)
        else record.history.last_run
    )
    if not latest:
        return []
    last = await context.tables.transcript_of(latest.id).page(limit=1, backwards=True)
    after = max(int(last[0].name) - _RECENT_EVENTS, 0) if last else 0
    return (await transcript(context, latest.id, after))[0]


async def run(
    contexts: Sequence[WorkflowContext], run_id: str
) -> tuple[WorkflowContext, Json, bool] | None:
    """The run's project and row, and whether it is still live."""
    for context in contexts:
        if not (pointer := await context.tables.run_ids.get(run_id)):
            continue
        issue_id, name = pointer
        if name and (summary := await context.tables.history.get(name)):
            return context, rows.finished(context, summary), False
        record = await context.tables.record(issue_id)
        if isinstance(record.phase, Running | Settling) and record.phase.run.id == run_id:
            return context, rows.row(context, record) | {"status": "running"}, True
    return None


async def transcript(context: WorkflowContext, run_id: str, after: int) -> tuple[list[Json], bool]:
    """The events past that number, and whether more are stored."""
    table = context.tables.transcript_of(run_id)
    batches = await table.page(after=stamp(after), limit=_BATCHES_A_PAGE)
    events: list[Json] = []
    for count, batch in enumerate(batches, 1):
        events += (
            {"seq": e.seq, "at": time(e.at), "event": e.kind, "text": e.text, "detail": e.detail}
            | {"message": e.text[:_MESSAGE_MAX_CHARS]}
            for e in table.parse(batch).events
            if e.seq > after
        )
        if len(events) >= _EVENTS_A_PAGE:
            return events, count < len(batches) or count == _BATCHES_A_PAGE
    return events, len(batches) == _BATCHES_A_PAGE


async def deliveries(
    contexts: Sequence[WorkflowContext], issue_id: str, cursor: str, limit: int
) -> Json:
    quoted = f'"{_in_json(issue_id)}"'

    def concerns(item: StoredRow) -> bool:
        return quoted in item.body and issue_id in decode(Receipt, item.body).issue_ids

    page, more = await newest(
        contexts, lambda tables: tables.deliveries, cursor, limit, concerns if issue_id else None
    )
    receipts = ((item.context.name, decode(Receipt, item.body)) for item in page)
    return {
        "deliveries": [
            asdict(r) | {"workflow": name, "at": time(r.at), "ignored": r.ignored or None}
            for name, r in receipts
        ],
        "next_cursor": more,
    }
