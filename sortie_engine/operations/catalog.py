"""What an operator can ask and do, alike through the API, the dashboard and the command line."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from sortie_engine.control.context import Project
from sortie_engine.control.intake.sweep import wake_everything
from sortie_engine.control.ports.store import Put
from sortie_engine.control.queue.tasks import Task
from sortie_engine.core.comments.commands import Verb
from sortie_engine.core.events import Commanded, RereadPull
from sortie_engine.core.issue import Actor
from sortie_engine.core.record import Record
from sortie_engine.core.times import DAY
from sortie_engine.operations.queries import (
    ByIssue,
    EventsQuery,
    GroupsQuery,
    Item,
    Listing,
    Named,
    Query,
    Reaction,
    RunsQuery,
    Span,
    time_meant,
)
from sortie_engine.operations.views import explain, history, rows, shapes, state, stats
from sortie_engine.operations.views.shapes import Json, time

Projects = Sequence[Project]
_OPERATOR = Actor("operator", access="write")


class Rejected(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code

    @classmethod
    def of(cls, fault: ValidationError) -> "Rejected":
        said = (
            f"{error['loc'][0]}: {error['msg'].removeprefix('Value error, ')}"
            for error in fault.errors()
        )
        return cls(400, "invalid_parameter", "; ".join(said))


@dataclass(frozen=True, slots=True)
class Operation:
    method: str
    path: str
    status: int
    query: type[Query]
    handler: Callable[[Projects, Any], Awaitable[Json]]

    async def call(self, projects: Projects, query: Query) -> Json:
        """Raises Rejected and StoreError."""
        chosen = [project for project in projects if query.workflow in ("", project.name)]
        if not chosen:
            raise Rejected(
                404,
                "workflow_not_found",
                f"The workflows are: {', '.join(p.name for p in projects)}.",
            )
        return await self.handler(chosen, query)


OPERATIONS: dict[str, Operation] = {}
_Handler = Callable[[Projects, Any], Awaitable[Json]]


def _operation(route: str, query: type[Query], status: int = 200) -> Callable[[_Handler], _Handler]:
    def register(handler: _Handler) -> _Handler:
        method, path = route.split()
        OPERATIONS[handler.__name__] = Operation(method, path, status, query, handler)
        return handler

    return register


async def _known(projects: Projects, identifier: str) -> list[tuple[Project, Record]]:
    found = []
    for project in projects:
        record = await project.ledger.find(identifier.removeprefix("#"))
        found += [(project, record)] if record else []
    if len(found) > 1 and len(busy := [pair for pair in found if pair[1].is_live]) == 1:
        return busy
    if len(found) > 1:
        names = ", ".join(project.name for project, _ in found)
        raise Rejected(
            409, "issue_ambiguous", f"Several workflows have that issue. Name one: {names}."
        )
    return found


async def _one(
    projects: Projects, identifier: str, wanted: str = "issue"
) -> tuple[Project, Record]:
    if not (found := await _known(projects, identifier)):
        raise Rejected(404, f"{wanted}_not_found", "Sortie has no record of that issue.")
    return found[0]


@_operation("GET /state", Query)
async def overview(projects: Projects, _: Query) -> Json:
    """What needs a person, and what is running, waiting and parked."""
    return await state.of_all(projects)


@_operation("GET /health", Query)
async def health(projects: Projects, _: Query) -> Json:
    """For each workflow, whether it loads, webhooks arrive and the sweep succeeds."""
    return {"workflows": [await state.intake(project) for project in projects]}


@_operation("GET /issues", Listing)
async def issues(projects: Projects, query: Listing) -> Json:
    """The whole of one of the state's lists."""
    named = [
        (f"{p.name} {i:0>12}", p, i) for p in projects for i in (await state.members(p))[query.list]
    ]
    rest = sorted((entry for entry in named if entry[0] > query.cursor), key=lambda entry: entry[0])
    page = rest[: query.limit]
    records = await asyncio.gather(*(project.ledger.record(i) for _, project, i in page))
    loaded = zip((project for _, project, _ in page), records, strict=True)
    return {
        "issues": [rows.row(p, r) for p, r in loaded if query.list in rows.lists_with(r)],
        "next_cursor": page[-1][0] if len(rest) > len(page) else None,
    }


@_operation("GET /runs", RunsQuery)
async def runs(projects: Projects, query: RunsQuery) -> Json:
    """Finished runs, newest first. `since` and `until` are about when they started."""
    issue_id, now = query.issue_id, projects[0].clock()
    if query.issue:
        project, record = await _one(projects, query.issue)
        projects, issue_id = [project], record.issue_id
    times = query.since, query.until, query.ended_since, query.ended_until
    wanted = history.Wanted(
        query.rule, query.status, query.stage, *(time_meant(text, now) for text in times)
    )
    return await history.runs(projects, issue_id, wanted, query.cursor, query.limit)


@_operation("GET /runs/issues", GroupsQuery)
async def runs_by_issue(projects: Projects, query: GroupsQuery) -> Json:
    """Issues with their last five runs. `q` searches identifiers and titles."""
    wanted = history.Wanted(query.rule, query.status, query.stage)
    if query.issue:
        project, record = await _one(projects, query.issue)
        groups = await history.groups([(project, record.last_run)] if record.last_run else [])
        return {"groups": groups, "next_cursor": None}
    return await history.runs_by_issue(projects, query.q, wanted, query.cursor, query.limit)


@_operation("GET /runs/{dispatch_id}/events", EventsQuery)
async def run_events(projects: Projects, query: EventsQuery) -> Json:
    """A run and its transcript, from past the event numbered `after`."""
    if not (found := await history.run(projects, query.dispatch_id)):
        raise Rejected(404, "run_events_not_retained", "That run is unknown, or no longer kept.")
    project, run, is_live = found
    events, has_more = await history.transcript(project, query.dispatch_id, query.after)
    first = events[0]["seq"] if events else None
    return {
        "dispatch_id": query.dispatch_id,
        "run": run,
        "live": is_live,
        "first_seq": first,
        "events": events,
        "more": has_more,
    }


@_operation("GET /deliveries", ByIssue)
async def deliveries(projects: Projects, query: ByIssue) -> Json:
    """The webhook deliveries that were accepted, newest first."""
    issue_id = ""
    if query.issue:
        project, record = await _one(projects, query.issue)
        projects, issue_id = [project], record.issue_id
    return await history.deliveries(projects, issue_id, query.cursor, query.limit)


@_operation("GET /stats", Span)
async def statistics(projects: Projects, query: Span) -> Json:
    """Outcomes, duration, tokens and cost: in all, by day, and by status, agent, rule and more."""
    now = projects[0].clock()
    until = time_meant(query.until, now)
    return await stats.summary(
        projects, time_meant(query.since, now) or 0, now + 1 if until is None else until
    )


@_operation("GET /stats/span", Query)
async def statistics_span(projects: Projects, _: Query) -> Json:
    """When the first and the last stored run ended."""
    return await stats.span(projects)


@_operation("GET /prices", Query)
async def prices(projects: Projects, _: Query) -> Json:
    """The rates for the workflow's models, used where an agent reports no cost."""
    return {
        "rates": [
            {"workflow": p.name, **rate}
            for p in projects
            for rate in p.prices.in_force(p.workflow.config)
        ]
    }


@_operation("GET /issues/{identifier}/explain", Named)
async def explanation(projects: Projects, query: Named) -> Json:
    """Why the issue is or is not running. This one reads the tracker."""
    found = await _known(projects, query.identifier)
    if found:
        return await explain.explain(found[0][0], found[0][1].issue_id)
    if len(projects) > 1:
        raise Rejected(
            409, "issue_ambiguous", f"Name its workflow: {', '.join(p.name for p in projects)}."
        )
    name = query.identifier.removeprefix("#")
    return await explain.explain(projects[0], await explain.issue_id_of(projects[0], name))


def _queued(project: Project, record: Record, text: str) -> Json:
    about = {"issue_id": record.issue_id, "issue_identifier": record.identifier}
    return {"queued": True, "requested_at": time(project.clock()), **about, "outcome_text": text}


async def _command(projects: Projects, query: Named, verb: Verb, text: str) -> Json:
    project, record = await _one(
        projects, query.identifier, "retry" if verb == "retry" else "issue"
    )
    command = Commanded(verb, secrets.token_hex(6), _OPERATOR, project.clock())
    if refusal := (await project.apply(record.issue_id, command)).refusal:
        raise Rejected(409, "not_applicable", refusal)
    await project.mark(Task(project.name, "read", record.issue_id))  # This may not be the service.
    return _queued(project, record, text) | {"attempt": record.retry and record.retry.attempt}


@_operation("POST /issues/{identifier}/stop", Named, 202)
async def stop(projects: Projects, query: Named) -> Json:
    """Stops the issue's run, and parks it."""
    return await _command(projects, query, "stop", "It is being stopped and parked.")


@_operation("POST /issues/{identifier}/release", Named, 202)
async def release(projects: Projects, query: Named) -> Json:
    """Releases a parked issue."""
    return await _command(projects, query, "resume", "It is released.")


@_operation("POST /retries/{identifier}/run", Named, 202)
async def retry(projects: Projects, query: Named) -> Json:
    """Runs an issue again now: one that waits for a retry, is parked, or was handed off."""
    return await _command(projects, query, "retry", "It runs again as soon as its gates allow.")


@_operation("POST /reactions/{identifier}/{kind}/check", Reaction, 202)
async def check_pull_request(projects: Projects, query: Reaction) -> Json:
    """Looks at the issue's pull request now."""
    project, record = await _one(projects, query.identifier, "reaction")
    names = {row[key] for row in rows.reactions(project, record) for key in ("kind", "config_key")}
    if not record.watch or query.kind not in names:
        raise Rejected(404, "reaction_not_found", "No such reaction watches that issue.")
    await project.apply(record.issue_id, RereadPull())
    about = {"kind": query.kind, "pull_request": shapes.pull_request(record.watch)}
    return _queued(project, record, "The pull request is being read.") | about


@_operation("POST /attention/{id}/acknowledge", Item)
async def acknowledge(projects: Projects, query: Item) -> Json:
    """Takes an item out of the count. It stays in the list while its cause lasts."""
    for project in projects:
        for item in (i for i in (await state.of_one(project))["attention"] if i["id"] == query.id):
            now, earlier = project.clock(), item["acknowledged_at"]
            key = project.ledger.key("acknowledged", query.id)
            await project.platform.store.write(
                [Put(key, earlier or str(time(now)), expires_at=now + 30 * DAY)]
            )
            return dict(item) | {
                "acknowledged": True,
                "already_acknowledged": bool(earlier),
                "acknowledged_at": earlier or time(now),
                "requested_at": time(now),
                "outcome_text": "It is acknowledged, and stays listed while its cause lasts.",
            }
    raise Rejected(404, "attention_item_not_found", "Nothing like that needs attention.")


@_operation("POST /refresh", Query, 202)
async def refresh(projects: Projects, _: Query) -> Json:
    """Sweeps the tracker now, and rereads every issue that is not at rest."""
    return {
        "queued": True,
        "coalesced": any([await wake_everything(project) for project in projects]),
        "requested_at": time(projects[0].clock()),
        "operations": ["poll", "reconcile"],
        "outcome_text": "A sweep is under way.",
    }


@_operation("GET /{identifier}", Named)  # Last, since its path fits many others.
async def issue(projects: Projects, query: Named) -> Json:
    """One issue: what it is doing, its pull request, and its runs."""
    return await history.issue(*await _one(projects, query.identifier))
