"""The routes for runners in ECS tasks. `sortie_engine.task_protocol` has the messages."""

import secrets
from typing import TypeVar
from urllib.parse import quote

from fastapi import APIRouter, Request, Response

from sortie_engine import protocol
from sortie_engine.control.runners.tokens import Grant, Scope
from sortie_engine.task_protocol import Standby, Transfer, Upload
from sortie_webhooks.errors import ApiError, bearer
from sortie_webhooks.serverless.lambda_runtime import LambdaRuntime

T = TypeVar("T")
LARGE_BODIES = "parcels/"
_LARGE_BODY_MAX_BYTES = 32 * 1024 * 1024


def routes(lambda_runtime: LambdaRuntime) -> APIRouter:
    router = APIRouter(prefix=protocol.PREFIX, include_in_schema=False)
    signer, bucket = lambda_runtime.runtime.signer, lambda_runtime.bucket
    max_bytes = lambda_runtime.settings.snapshot_max_mb << 20

    @router.post("/standby")
    async def standby(request: Request) -> Response:
        grant, call = (
            _grant(lambda_runtime, request, "claim"),
            await _parse(protocol.Claim, request),
        )
        record = (
            None
            if grant.workflow
            else await lambda_runtime.ecs.records.claim(grant.run_id, call.claimant)
        )
        if not record:
            raise ApiError(410, "run_over", "This task is not needed.")
        if not (run := record.run):
            return _reply(Standby())
        token = signer.token("claim", Grant(run.workflow, run.issue_id, run.run_id))
        return _reply(Standby(run.run_id, token))

    @router.post("/restore")
    async def restore(request: Request) -> Response:
        name = _snapshot(await _live_grant(lambda_runtime, request))
        url = bucket.link("get", name) if bucket.has(name) else ""
        return _reply(
            Transfer(url, exclude=lambda_runtime.settings.snapshot_exclude, max_bytes=max_bytes)
        )

    @router.post("/save")
    async def save(request: Request) -> Response:
        name = _snapshot(await _live_grant(lambda_runtime, request))
        return _reply(Transfer(bucket.link("put", name, await _size(request, max_bytes))))

    @router.post("/discard")
    async def discard(request: Request) -> Response:
        bucket.delete(_snapshot(await _live_grant(lambda_runtime, request)))
        return _reply(Transfer())

    @router.post("/parcel")
    async def large_body(request: Request) -> Response:
        await _live_grant(lambda_runtime, request)
        name, size = secrets.token_hex(16), await _size(request, _LARGE_BODY_MAX_BYTES)
        return _reply(Transfer(bucket.link("put", LARGE_BODIES + name, size), name))

    return router


def _grant(lambda_runtime: LambdaRuntime, request: Request, scope: Scope) -> Grant:
    if not (grant := lambda_runtime.runtime.signer.verify(scope, bearer(request))):
        raise ApiError(401, "invalid_token", "The token does not allow this call.")
    return grant


async def _live_grant(lambda_runtime: LambdaRuntime, request: Request) -> Grant:
    grant = _grant(lambda_runtime, request, "run")
    if not await lambda_runtime.is_live(*grant):
        raise ApiError(410, "run_over", "This run is over.")
    return grant


def _snapshot(grant: Grant) -> str:
    return f"snapshots/{grant.workflow}/{quote(grant.issue_id, safe='')}.tar.gz"


async def _parse(shape: type[T], request: Request) -> T:
    try:
        return protocol.decode(shape, await request.body())
    except ValueError:
        raise ApiError(400, "invalid_message", f"The body is not a {shape.__name__}.") from None


async def _size(request: Request, max_bytes: int) -> int:
    if not 0 < (size := (await _parse(Upload, request)).size) <= max_bytes:
        raise ApiError(413, "too_large", f"The size must be from 1 to {max_bytes:,} bytes.")
    return size


def _reply(message: object) -> Response:
    return Response(protocol.encode(message), media_type="application/json")
