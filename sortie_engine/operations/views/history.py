"""Finished runs and webhook deliveries, newest first and a page at a time."""

import asyncio
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.metrics import NO_NAME, review_verdict
from sortie_engine.control.ports.store import Item
from sortie_engine.control.storage.table import Table, stamp
from sortie_engine.control.storage.tables import Tables
from sortie_engine.core.runs.model import RunSummary
from sortie_engine.core.runs.result import SelfReview
from sortie_engine.core.runs.stages import led_to
from sortie_engine.core.times import Millis, rfc3339
from sortie_engine.operations.answers.history import (
    DeliveryPage,
    FinishedRun,
    RunGroup,
    RunGroupPage,
    RunPage,
    SelfReviewResult,
)
from sortie_engine.operations.views import shapes, stages
from sortie_engine.operations.views.shapes import time

_SCANNED_MAX = 2000  # Rows for one page. If few of them fit, the page is short but has a cursor.


class StoredRow(NamedTuple):
    """A row that is still JSON text, so that a filter can reject it without decoding it."""

    name: str
    context: WorkflowContext
    body: str
    table: Table[Any]

    def parsed(self) -> list[Any]:
        """Its value, or nothing if it is damaged."""
        return [row.value for row in self.table.readable([Item(self.name, self.body, "")])]


async def newest_rows(
    contexts: Sequence[WorkflowContext],
    table: Callable[[Tables], Table[Any]],
    cursor: str,
    limit: int,
    fits: Callable[[StoredRow], bool] | None = None,
    oldest: str = "",
) -> tuple[list[StoredRow], str | None]:
    """A page of the rows that fit, merged from each workflow's table, and the next cursor.

    Row names begin with their time, so `cursor` and `oldest` bound the page in time.
    """
    reach, found, horizons = _SCANNED_MAX if fits else limit + 1, [], []
    for context in contexts:
        source = table(context.tables)
        items = await source.page(after=cursor, limit=reach, backwards=True)
        found += [StoredRow(item.name, context, item.body, source) for item in items]
        horizons += [items[-1].name] if len(items) == reach else []
    # A workflow that filled its read may have more rows, so nothing older than its last is certain.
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
    """The text as it is spelled inside a stored JSON string."""
    return json.dumps(text, ensure_ascii=False)[1:-1]


class RunFilter(NamedTuple):
    """Which finished runs to list. `since` and `until` are about when they started."""

    rule: str = ""
    status: str = ""
    stage: str = ""
    since: Millis | None = None
    until: Millis | None = None
    ended_since: Millis | None = None
    ended_until: Millis | None = None

    def predicate(self, text: str = "") -> Callable[[StoredRow], bool] | None:
        """A test for stored runs, or None if all fit. `text` searches identifiers and titles.

        It searches the JSON text first, which spares decoding most of the runs that do not fit.
        """
        if not (
            self.rule or self.status or self.stage or text or self.since or self.until is not None
        ):
            return None
        name = "" if self.rule == NO_NAME else self.rule
        rule, status, stage, part = map(_in_json, (name, self.status, self.stage, text.lower()))

        def fits(item: StoredRow) -> bool:
            context, body = item.context, item.body
            if '"next_stage":"' in body and stage not in body:
                return False
            if rule not in body or status not in body or (part and part not in body.lower()):
                return False
            return any(
                (not self.rule or name == run.route.rule)
                and (not self.stage or self.stage == led_to(context.workflow.config, run))
                and self.status in ("", run.status)
                and text.lower() in f"{run.identifier}\n{run.title}".lower()
                and run.started_at >= (self.since or 0)
                and (self.until is None or run.started_at < self.until)
                for run in item.parsed()
            )

        return fits


def finished_run(context: WorkflowContext, summary: RunSummary) -> FinishedRun:
    config, review, used = context.workflow.config, summary.review, shapes.usage(summary.spend)
    return {
        "workflow": context.name,
        "issue_id": summary.issue_id,
        "issue_identifier": summary.identifier,
        "issue_title": summary.title,
        "run_id": summary.id,
        "dispatch_id": summary.id,
        **shapes.route(summary.route, summary.model),
        "attempt": summary.attempt or None,
        "trigger": summary.trigger,
        **shapes.reaction(summary.trigger),
        "status": summary.status,
        "error": summary.error or None,
        "declared_outcome": summary.signal or None,
        "outcome": summary.outcome or None,
        "agent_text": summary.statement,
        "started_at": rfc3339(summary.started_at),
        "completed_at": rfc3339(summary.ended_at),
        "duration_seconds": (summary.ended_at - summary.started_at) / 1000,
        "turns_completed": summary.turns,
        **used,
        "model_usage": [{"model": summary.model, **used}] if summary.spend.is_measured else [],
        "self_review": _self_review(review) if review else None,
        "session_id": summary.session_id,
        "ssh_host": summary.host,
        "chain_id": summary.chain_id,
        "stage_chain": stages.chain_with(config, summary.route.rule),
        "stage_target": led_to(config, summary) or None,
    }


def _self_review(review: SelfReview) -> SelfReviewResult:
    return {
        "final_verdict": review_verdict(review),
        "total_iterations": review.iteration,
        "cap_reached": review.status == "cap_reached",
    }


async def runs(
    contexts: Sequence[WorkflowContext], issue_id: str, wanted: RunFilter, cursor: str, limit: int
) -> RunPage:
    """A page of the finished runs of one issue, or of all if `issue_id` is empty."""
    ends = [] if wanted.ended_until is None else [stamp(wanted.ended_until)]
    start = min([cursor, *ends] if cursor else ends, default="")
    oldest = stamp(max(wanted.since or 0, wanted.ended_since or 0))

    def table(tables: Tables) -> Table[RunSummary]:
        return tables.runs_of(issue_id) if issue_id else tables.history

    page, more = await newest_rows(contexts, table, start, limit, wanted.predicate(), oldest)
    return {
        "runs": [finished_run(item.context, run) for item in page for run in item.parsed()],
        "next_cursor": more,
    }


async def runs_by_issue(
    contexts: Sequence[WorkflowContext], text: str, wanted: RunFilter, cursor: str, limit: int
) -> RunGroupPage:
    """Issues by the end of their latest run, which is the one that the filters look at."""
    page, more = await newest_rows(
        contexts, lambda tables: tables.last_runs, cursor, limit, wanted.predicate(text)
    )
    last_runs = [(item.context, run) for item in page for run in item.parsed()]
    return {"groups": await groups(last_runs), "next_cursor": more}


async def groups(last_runs: Sequence[tuple[WorkflowContext, RunSummary]]) -> list[RunGroup]:
    """Makes each issue's latest run into a group with its last five."""

    async def group(context: WorkflowContext, last: RunSummary) -> RunGroup:
        latest = await context.tables.runs_of(last.issue_id).newest(5)
        return {
            "workflow": context.name,
            "issue_id": last.issue_id,
            "issue_identifier": last.identifier,
            "issue_title": last.title,
            "runs": [finished_run(context, run) for run in latest],
        }

    return await asyncio.gather(*(group(*pair) for pair in last_runs))


async def deliveries(
    contexts: Sequence[WorkflowContext], issue_id: str, cursor: str, limit: int
) -> DeliveryPage:
    """A page of the deliveries about one issue, or of all if `issue_id` is empty."""
    quoted = f'"{_in_json(issue_id)}"'

    def concerns(item: StoredRow) -> bool:
        return quoted in item.body and any(issue_id in each.issue_ids for each in item.parsed())

    page, more = await newest_rows(
        contexts, lambda tables: tables.deliveries, cursor, limit, concerns if issue_id else None
    )
    receipts = ((item.context.name, receipt) for item in page for receipt in item.parsed())
    return {
        "deliveries": [
            {
                "at": time(receipt.at),
                "id": receipt.id,
                "event": receipt.event,
                "issue_ids": receipt.issue_ids,
                "ignored": receipt.ignored or None,
                "workflow": name,
            }
            for name, receipt in receipts
        ],
        "next_cursor": more,
    }
