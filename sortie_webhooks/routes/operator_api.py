"""The probes, and the routes for operators."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse, StreamingResponse

from sortie_engine import __version__
from sortie_engine.control.ports.store import StoreError
from sortie_engine.core.times import SECOND, rfc3339
from sortie_engine.operations.catalog import OPERATIONS, AnswerT, Operation, Rejected
from sortie_webhooks.access import require_operator
from sortie_webhooks.errors import ApiError
from sortie_webhooks.meters import Prometheus, gauges
from sortie_webhooks.routes import event_stream
from sortie_webhooks.service import Service


def _verdict(is_fine: bool) -> str:
    return "pass" if is_fine else "fail"


def probes(service: Service) -> APIRouter:
    router = APIRouter(tags=["probes"])

    @router.get("/livez")
    async def livez() -> Response:
        is_up = not service.is_draining
        return JSONResponse({"status": _verdict(is_up)}, 200 if is_up else 503)

    @router.get("/readyz")
    async def readyz() -> Response:
        checks = {
            "database": True,
            "preflight": any(not p.workflow.fault for p in service.contexts.values()),
            "workflow": True,
            "background_tasks": not service.supervisor.failing(),
        }
        try:
            await service.runtime.shared.switches()
        except StoreError:
            checks["database"] = False
        is_ready = all(checks.values()) and not service.is_draining
        body = {
            "status": _verdict(is_ready),
            "version": __version__,
            "uptime_seconds": (service.runtime.clock() - service.started_at) / SECOND,
            "checks": {name: _verdict(passed) for name, passed in checks.items()},
            "failing_tasks": service.supervisor.failing(),
            "task_restarts": service.supervisor.restarts,
        }
        return JSONResponse(body, 200 if is_ready else 503)

    return router


def routes(service: Service) -> APIRouter:
    async def operator(request: Request) -> None:
        require_operator(service, request)

    router = APIRouter(tags=["operators"], dependencies=[Depends(operator)])

    @router.get("/api/v1/openapi.json", include_in_schema=False)
    async def openapi(request: Request) -> Response:
        return JSONResponse(request.app.openapi())

    if isinstance(meter := service.runtime.meter, Prometheus):
        _add_live_routes(router, service, meter)
    for name, operation in OPERATIONS.items():
        router.add_api_route(
            f"/api/v1{operation.path}",
            _endpoint(service, operation),
            methods=[operation.method],
            name=name,
            operation_id=name,
            status_code=operation.status,
            description=operation.handler.__doc__,
            openapi_extra=_description(operation),
        )
    return router


def _add_live_routes(router: APIRouter, service: Service, meter: Prometheus) -> None:
    """Only a long-running process has counters to show, and can hold a stream open."""

    @router.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """In Prometheus's text format."""
        return PlainTextResponse(meter.text(await gauges(service.contexts.values())))

    @router.get("/api/v1/events")
    async def events(request: Request) -> Response:
        """Server-sent events. Each `run` parameter adds that run's transcript."""
        run_ids = request.query_params.getlist("run")
        if len(run_ids) > event_stream.RUNS_MAX or not all(run_id.isalnum() for run_id in run_ids):
            raise ApiError(
                400, "invalid_parameter", f"Name up to {event_stream.RUNS_MAX} runs by id."
            )
        stream = event_stream.stream(service, run_ids, request.headers.get("last-event-id", ""))
        return StreamingResponse(
            stream, media_type="text/event-stream", headers={"Cache-Control": "no-store"}
        )


async def perform(
    service: Service, operation: Operation[Any, AnswerT], given: Mapping[str, object]
) -> AnswerT:
    """Raises ApiError."""
    try:
        if operation.method == "POST" and service.is_draining:
            raise Rejected(409, "shutting_down", "Sortie is shutting down.")
        return await operation.call(list(service.contexts.values()), operation.parse(given))
    except Rejected as fault:
        raise ApiError(fault.status, fault.code, str(fault)) from None


def _endpoint(
    service: Service, operation: Operation[Any, Any]
) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        named = request.query_params
        if len(named) < len(named.multi_items()):
            raise ApiError(400, "invalid_parameter", "A parameter is given twice.")
        if operation.path == "/{identifier}" and request.path_params["identifier"] == "refresh":
            raise ApiError(405, "method_not_allowed", "Use POST.", {"Allow": "POST"})
        answer = await perform(service, operation, {**named, **request.path_params})
        started = {"started_at": rfc3339(service.started_at)} if operation.path == "/state" else {}
        return JSONResponse(answer | started, operation.status)

    return endpoint


def _description(operation: Operation[Any, Any]) -> dict[str, Any]:
    """The parameters, as OpenAPI has them."""
    schema = operation.query.model_json_schema()
    return {
        "parameters": [
            {
                "name": name,
                "in": "path" if f"{{{name}}}" in operation.path else "query",
                "required": name in schema.get("required", ()),
                "schema": shape,
            }
            for name, shape in schema["properties"].items()
        ]
    }
