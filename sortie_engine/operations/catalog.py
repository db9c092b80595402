"""What an operator can ask and do, alike through the API, the dashboard and the command line."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, get_type_hints

from pydantic import ValidationError

from sortie_engine.control.commit import apply
from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.intake.sweep import wake_everything
from sortie_engine.control.queue import marks
from sortie_engine.control.queue.tasks import Task
from sortie_engine.core.decision import Refused
from sortie_engine.core.events import Commanded, RereadPull, Verb
from sortie_engine.core.issue import Actor
from sortie_engine.core.record import Record
from sortie_engine.core.times import DAY, rfc3339
from sortie_engine.operations.answers.actions import (
    Acknowledgement,
    CheckQueued,
    CommandQueued,
    QueuedForIssue,
    RefreshQueued,
)
from sortie_engine.operations.answers.history import (
    DeliveryPage,
    Prices,
    RunGroupPage,
    RunPage,
    RunTranscript,
    Statistics,
    StoredSpan,
)
from sortie_engine.operations.answers.issue import Explanation, IssueDetail
from sortie_engine.operations.answers.rows import IssuePage
from sortie_engine.operations.answers.state import Health, State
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
from sortie_engine.operations.views import detail, explain, history, rows, shapes, state, stats

Contexts = Sequence[WorkflowContext]
QueryT = TypeVar("QueryT", bound=Query)
AnswerT = TypeVar("AnswerT", bound=Mapping[str, object])
_OPERATOR = Actor("operator", access="write")


class Rejected(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


@dataclass(frozen=True, slots=True)
class Operation(Generic[QueryT, AnswerT]):
    """A handler with its route. The API, the dashboard and the CLI all call it through this."""

    method: str
    path: str
    status: int
    query: type[QueryT]
    handler: Callable[[Contexts, QueryT], Awaitable[AnswerT]]

    @property
    def name(self) -> str:
        return self.handler.__name__

    @property
    def answer(self) -> type[AnswerT]:
        """The handler's own return type, so that the description cannot name another."""
        declared: type[AnswerT] = get_type_hints(self.handler)["return"]
        return declared

    def parse(self, given: Mapping[str, object]) -> QueryT:
        """Checks the parameters. Raises Rejected, with a message that names each bad one."""
        try:
            return self.query.model_validate(given)
        except ValidationError as fault:
            faults = (
                f"{error['loc'][0]}: {error['msg'].removeprefix('Value error, ')}"
                for error in fault.errors()
            )
            raise Rejected(400, "invalid_parameter", "; ".join(faults)) from None

    async def call(self, contexts: Contexts, query: QueryT) -> AnswerT:
        """Raises Rejected and StoreError."""
        chosen = [context for context in contexts if query.workflow in ("", context.name)]
        if not chosen:
            raise Rejected(
                404,
                "workflow_not_found",
                f"The workflows are: {', '.join(p.name for p in contexts)}.",
            )
        return await self.handler(chosen, query)


OPERATIONS: dict[str, Operation[Any, Any]] = {}
"""By name, in the order in which their paths are matched. To keep the types, import the one."""


def _operation(
    route: str, query: type[QueryT], status: int = 200
) -> Callable[[Callable[[Contexts, QueryT], Awaitable[AnswerT]]], Operation[QueryT, AnswerT]]:
    """Turns a handler into an operation. mypy checks that the handler takes that query."""

    def register(
        handler: Callable[[Contexts, QueryT], Awaitable[AnswerT]],
    ) -> Operation[QueryT, AnswerT]:
        method, path = route.split()
        operation = Operation(method, path, status, query, handler)
        OPERATIONS[operation.name] = operation
        return operation

    return register


async def _known(contexts: Contexts, identifier: str) -> list[tuple[WorkflowContext, Record]]:
    found = []
    for context in contexts:
        record = await context.tables.find(identifier.removeprefix("#"))
        found += [(context, record)] if record else []
    if len(found) > 1 and len(busy := [pair for pair in found if pair[1].is_live]) == 1:
        return busy
    if len(found) > 1:
        names = ", ".join(context.name for context, _ in found)
        raise Rejected(
            409, "issue_ambiguous", f"Several workflows have that issue. Name one: {names}."
        )
    return found


async def _one(
    contexts: Contexts, identifier: str, wanted: str = "issue"
) -> tuple[WorkflowContext, Record]:
    if not (found := await _known(contexts, identifier)):
        raise Rejected(404, f"{wanted}_not_found", "Sortie has no record of that issue.")
    return found[0]


@_operation("GET /state", Query)
async def overview(contexts: Contexts, _: Query) -> State:
    """What needs a person, and what is running, waiting and parked."""
    return await state.of_all(contexts)


@_operation("GET /health", Query)
async def health(contexts: Contexts, _: Query) -> Health:
    """For each workflow, whether it loads, webhooks arrive and the sweep succeeds."""
    return {"workflows": [await state.intake(context) for context in contexts]}


@_operation("GET /issues", Listing)
async def issues(contexts: Contexts, query: Listing) -> IssuePage:
    """The whole of one of the state's lists."""
    named = [
        (f"{p.name} {i:0>12}", p, i) for p in contexts for i in (await state.members(p))[query.list]
    ]
    rest = sorted((entry for entry in named if entry[0] > query.cursor), key=lambda entry: entry[0])
    page = rest[: query.limit]
    records = await asyncio.gather(*(context.tables.record(i) for _, context, i in page))
    loaded = zip((context for _, context, _ in page), records, strict=True)
    return {
        "issues": [rows.row(p, r) for p, r in loaded if query.list in rows.lists_with(r)],
        "next_cursor": page[-1][0] if len(rest) > len(page) else None,
    }


@_operation("GET /runs", RunsQuery)
async def runs(contexts: Contexts, query: RunsQuery) -> RunPage:
    """Finished runs, newest first. `since` and `until` are about when they started."""
    issue_id, now = query.issue_id, contexts[0].clock()
    if query.issue:
        context, record = await _one(contexts, query.issue)
        contexts, issue_id = [context], record.issue_id
    times = query.since, query.until, query.ended_since, query.ended_until
    wanted = history.Wanted(
        query.rule, query.status, query.stage, *(time_meant(text, now) for text in times)
    )
    return await history.runs(contexts, issue_id, wanted, query.cursor, query.limit)


@_operation("GET /runs/issues", GroupsQuery)
async def runs_by_issue(contexts: Contexts, query: GroupsQuery) -> RunGroupPage:
    """Issues with their last five runs. `q` searches identifiers and titles."""
    wanted = history.Wanted(query.rule, query.status, query.stage)
    if query.issue:
        context, record = await _one(contexts, query.issue)
        groups = await history.groups(
            [(context, record.history.last_run)] if record.history.last_run else []
        )
        return {"groups": groups, "next_cursor": None}
    return await history.runs_by_issue(contexts, query.q, wanted, query.cursor, query.limit)


@_operation("GET /runs/{dispatch_id}/events", EventsQuery)
async def run_events(contexts: Contexts, query: EventsQuery) -> RunTranscript:
    """A run and its transcript, from past the event numbered `after`."""
    if not (found := await history.run(contexts, query.dispatch_id)):
        raise Rejected(404, "run_events_not_retained", "That run is unknown, or no longer kept.")
    context, run, is_live = found
    events, has_more = await history.transcript(context, query.dispatch_id, query.after)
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
async def deliveries(contexts: Contexts, query: ByIssue) -> DeliveryPage:
    """The webhook deliveries that were accepted, newest first."""
    issue_id = ""
    if query.issue:
        context, record = await _one(contexts, query.issue)
        contexts, issue_id = [context], record.issue_id
    return await history.deliveries(contexts, issue_id, query.cursor, query.limit)


@_operation("GET /stats", Span)
async def statistics(contexts: Contexts, query: Span) -> Statistics:
    """Outcomes, duration, tokens and cost: in all, by day, and by status, agent, rule and more."""
    now = contexts[0].clock()
    until = time_meant(query.until, now)
    return await stats.summary(
        contexts, time_meant(query.since, now) or 0, now + 1 if until is None else until
    )


@_operation("GET /stats/span", Query)
async def statistics_span(contexts: Contexts, _: Query) -> StoredSpan:
    """When the first and the last stored run ended."""
    return await stats.span(contexts)


@_operation("GET /prices", Query)
async def prices(contexts: Contexts, _: Query) -> Prices:
    """The rates for the workflow's models, used where an agent reports no cost."""
    return {
        "rates": [
            {
                "workflow": p.name,
                "agent": rate["agent"],
                "model": rate["model"],
                "input_per_mtok": rate["input_per_mtok"],
                "output_per_mtok": rate["output_per_mtok"],
                "cache_read_per_mtok": rate["cache_read_per_mtok"],
                "cache_write_per_mtok": rate["cache_write_per_mtok"],
            }
            for p in contexts
            for rate in p.prices.in_force(p.workflow.config)
        ]
    }


@_operation("GET /issues/{identifier}/explain", Named)
async def explanation(contexts: Contexts, query: Named) -> Explanation:
    """Why the issue is or is not running. This one reads the tracker."""
    found = await _known(contexts, query.identifier)
    if found:
        return await explain.explain(found[0][0], found[0][1].issue_id)
    if len(contexts) > 1:
        raise Rejected(
            409, "issue_ambiguous", f"Name its workflow: {', '.join(p.name for p in contexts)}."
        )
    name = query.identifier.removeprefix("#")
    return await explain.explain(contexts[0], await explain.issue_id_of(contexts[0], name))


def _queued(context: WorkflowContext, record: Record, text: str) -> QueuedForIssue:
    return {
        "queued": True,
        "requested_at": rfc3339(context.clock()),
        "issue_id": record.issue_id,
        "issue_identifier": record.identifier,
        "outcome_text": text,
    }


async def _command(contexts: Contexts, query: Named, verb: Verb, text: str) -> CommandQueued:
    context, record = await _one(
        contexts, query.identifier, "retry" if verb == "retry" else "issue"
    )
    command = Commanded(verb, secrets.token_hex(6), _OPERATOR, context.clock())
    if isinstance(answer := await apply(context, record.issue_id, command), Refused):
        raise Rejected(409, "not_applicable", answer.reason)
    await marks.request(
        context, Task(context.name, "read", record.issue_id)
    )  # This may not be the service.
    waiting = record.plan.retry
    return {**_queued(context, record, text), "attempt": waiting.attempt if waiting else None}


@_operation("POST /issues/{identifier}/stop", Named, 202)
async def stop(contexts: Contexts, query: Named) -> CommandQueued:
    """Stops the issue's run, and parks it."""
    return await _command(contexts, query, "stop", "It is being stopped and parked.")


@_operation("POST /issues/{identifier}/release", Named, 202)
async def release(contexts: Contexts, query: Named) -> CommandQueued:
    """Releases a parked issue."""
    return await _command(contexts, query, "resume", "It is released.")


@_operation("POST /retries/{identifier}/run", Named, 202)
async def retry(contexts: Contexts, query: Named) -> CommandQueued:
    """Runs an issue again now: one that waits for a retry, is parked, or was handed off."""
    return await _command(contexts, query, "retry", "It runs again as soon as its gates allow.")


@_operation("POST /reactions/{identifier}/{kind}/check", Reaction, 202)
async def check_pull_request(contexts: Contexts, query: Reaction) -> CheckQueued:
    """Looks at the issue's pull request now."""
    context, record = await _one(contexts, query.identifier, "reaction")
    names = {row[key] for row in rows.reactions(context, record) for key in ("kind", "config_key")}
    if not record.pull.watch or query.kind not in names:
        raise Rejected(404, "reaction_not_found", "No such reaction watches that issue.")
    await apply(context, record.issue_id, RereadPull())
    return {
        **_queued(context, record, "The pull request is being read."),
        "kind": query.kind,
        "pull_request": shapes.pull_request(record.pull.watch),
    }


@_operation("POST /attention/{id}/acknowledge", Item)
async def acknowledge(contexts: Contexts, query: Item) -> Acknowledgement:
    """Takes an item out of the count. It stays in the list while its cause lasts."""
    for context in contexts:
        for item in (i for i in (await state.of_one(context))["attention"] if i["id"] == query.id):
            now, earlier = context.clock(), item["acknowledged_at"]
            await context.runtime.store.write(
                [
                    context.tables.acknowledged.put(
                        query.id, earlier or rfc3339(now), expires_at=now + 30 * DAY
                    )
                ]
            )
            return {
                **item,
                "acknowledged": True,
                "already_acknowledged": bool(earlier),
                "acknowledged_at": earlier or rfc3339(now),
                "requested_at": rfc3339(now),
                "outcome_text": "It is acknowledged, and stays listed while its cause lasts.",
            }
    raise Rejected(404, "attention_item_not_found", "Nothing like that needs attention.")


@_operation("POST /refresh", Query, 202)
async def refresh(contexts: Contexts, _: Query) -> RefreshQueued:
    """Sweeps the tracker now, and rereads every issue that is not at rest."""
    return {
        "queued": True,
        "coalesced": any([await wake_everything(context) for context in contexts]),
        "requested_at": rfc3339(contexts[0].clock()),
        "operations": ["poll", "reconcile"],
        "outcome_text": "A sweep is under way.",
    }


@_operation("GET /{identifier}", Named)  # Last, since its path fits many others.
async def issue(contexts: Contexts, query: Named) -> IssueDetail:
    """One issue: what it is doing, its pull request, and its runs."""
    return await detail.issue(*await _one(contexts, query.identifier))
