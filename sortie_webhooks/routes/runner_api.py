"""Where runners call. `sortie_engine.protocol` has the messages."""

from typing import TypeVar

from fastapi import APIRouter, Request, Response

from sortie_engine import protocol
from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.runners import calls
from sortie_engine.control.runners.tokens import Grant, Scope
from sortie_engine.tools.calls import answer_run
from sortie_webhooks.errors import ApiError, bearer, read_body
from sortie_webhooks.service import Service

T = TypeVar("T")
_BODY_MAX_BYTES = 32 * 1024 * 1024


def routes(service: Service) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.post("/runner/v{version}/{call}")
    async def answer(request: Request, version: str, call: str) -> Response:
        scope: Scope = "claim" if call == "claim" else "run"
        grant = service.runtime.signer.verify(scope, bearer(request))
        if grant is None:
            raise ApiError(401, "invalid_token", "The token does not allow this call.")
        if version != str(protocol.VERSION):
            text = f"This service speaks version {protocol.VERSION} of the runner protocol."
            raise ApiError(400, "protocol_version", f"{text} Use the same Sortie on both sides.")
        if not (context := service.contexts.get(grant.workflow)):
            raise ApiError(503, "other_workflow", "Another instance serves this workflow.")
        body = await read_body(request, _BODY_MAX_BYTES)
        try:
            reply = await _reply(service, context, grant, call, body)
        except calls.RunOver as refusal:
            raise ApiError(410, "run_over", str(refusal)) from None
        return Response(protocol.encode(reply), media_type="application/json")

    return router


def _parse(shape: type[T], body: bytes) -> T:
    try:
        return protocol.decode(shape, body)
    except ValueError:
        raise ApiError(400, "invalid_message", f"The body is not a {shape.__name__}.") from None


async def _reply(
    service: Service, context: WorkflowContext, grant: Grant, call: str, body: bytes
) -> object:
    match call:
        case "claim":
            return await calls.claim(context, grant, _parse(protocol.Claim, body))
        case "progress":
            return await calls.progress(context, grant, _parse(protocol.Progress, body))
        case "orders":
            listen = _parse(protocol.Listen, body)
            return await calls.orders(context, grant, listen, service.orders_wait)
        case "next":
            return await calls.next_step(context, grant, _parse(protocol.StepReport, body))
        case "tools":
            return await answer_run(context, grant, _parse(protocol.ToolCall, body))
        case "git-login":
            return await calls.git_login(context, grant)
        case "finish":
            await calls.finish(context, grant, _parse(protocol.Finish, body))
            return None
    raise ApiError(404, "not_found", "There is no such call.")
