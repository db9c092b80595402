"""The dashboard's pages. Each calls operations that read only the store, so none waits long."""

from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from sortie_engine.core.times import DAY, moment
from sortie_engine.operations import catalog
from sortie_engine.operations.catalog import AnswerT, Operation
from sortie_webhooks.dashboard import charts, wording
from sortie_webhooks.dashboard.rendering import for_operators, render
from sortie_webhooks.errors import ApiError
from sortie_webhooks.routes.operator_api import perform
from sortie_webhooks.service import Service

_SPANS_DAYS = ("7", "30", "90", "365")


async def _ask(
    service: Service, operation: Operation[Any, AnswerT], request: Request, **given: object
) -> AnswerT:
    """Calls an operation with `given`, and with those of the page's parameters that it takes."""
    asked = {**request.query_params, **request.path_params}
    known = {key: value for key, value in asked.items() if key in operation.query.model_fields}
    return await perform(service, operation, known | given)


async def overview(service: Service, request: Request) -> Response:
    state = await _ask(service, catalog.overview, request)
    recent = await _ask(service, catalog.runs_by_issue, request, limit=5)
    ended = [run for group in recent["groups"] for run in group["runs"][:1]]
    return render(request, "overview", state=state, ended=ended)


async def issues(service: Service, request: Request) -> Response:
    """One of the state's lists, or a search. An exact identifier leads straight to its issue."""
    if request.query_params.get("list"):
        return render(request, "issues", page=await _ask(service, catalog.issues, request))
    if text := request.query_params.get("q", "").strip():
        with suppress(ApiError):
            named = await _ask(service, catalog.issue, request, identifier=text)
            return RedirectResponse(wording.issue_path(named), 303)
    return render(
        request, "issues", page=await _ask(service, catalog.runs_by_issue, request, q=text)
    )


async def issue(service: Service, request: Request) -> Response:
    detail = await _ask(service, catalog.issue, request)
    about = {"workflow": detail["workflow"], "issue": detail["issue_identifier"]}
    past = await _ask(service, catalog.runs, request, **about)
    delivered = await _ask(service, catalog.deliveries, request, **about, cursor="", limit=8)
    return render(request, "issue", issue=detail, past=past, deliveries=delivered["deliveries"])


async def run(service: Service, request: Request) -> Response:
    return render(request, "run", page=await _ask(service, catalog.run_events, request))


async def history(service: Service, request: Request) -> Response:
    days = request.query_params.get("days", "30")
    if days not in _SPANS_DAYS:
        raise ApiError(400, "invalid_parameter", f"days must be one of {', '.join(_SPANS_DAYS)}.")
    first = moment(service.runtime.clock() - (int(days) - 1) * DAY).date()
    total = await _ask(service, catalog.statistics, request, since=first.isoformat())
    return render(
        request,
        "history",
        days=days,
        spans=_SPANS_DAYS,
        total=total,
        charts=charts.of_days(total["by_day"], first, int(days)),
        page=await _ask(service, catalog.runs, request, ended_since=first.isoformat(), limit=25),
    )


async def deliveries(service: Service, request: Request) -> Response:
    health = await _ask(service, catalog.health, request)
    page = await _ask(service, catalog.deliveries, request)
    return render(request, "deliveries", workflows=health["workflows"], page=page)


async def missing(service: Service, request: Request) -> Response:
    raise ApiError(404, "not_found", "There is no such page.")


def routes(service: Service) -> APIRouter:
    router = APIRouter()
    for path, page in {
        "": overview,
        "issues": issues,
        "issues/{identifier:path}": issue,
        "runs/{dispatch_id}": run,
        "history": history,
        "deliveries": deliveries,
        "{other:path}": missing,
    }.items():
        router.add_api_route(f"/ui/{path}", for_operators(service, page))
    return router
