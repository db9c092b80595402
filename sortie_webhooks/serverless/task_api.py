"""The routes for runners in ECS tasks. `sortie_engine.task_protocol` has the messages."""

import secrets
from typing import TypeVar
from urllib.parse import quote

from fastapi import APIRouter, Request, Response

from sortie_engine import protocol
from sortie_engine.control.runners.tokens import Grant, Scope
from sortie_engine.task_protocol import Standby, Transfer, Upload
from sortie_webhooks.errors import ApiError, bearer
from sortie_webhooks.serverless.site import Site

T = TypeVar("T")
PARCELS = "parcels/"
_PARCEL_MAX_BYTES = 32 * 1024 * 1024


def routes(site: Site) -> APIRouter:
    router = APIRouter(prefix=protocol.PREFIX, include_in_schema=False)
    signer, bucket = site.runtime.signer, site.bucket
    max_bytes = site.settings.snapshot_max_mb << 20

    @router.post("/standby")
    async def standby(request: Request) -> Response:
        grant, call = _grant(site, request, "claim"), await _parse(protocol.Claim, request)
        seat = None if grant.workflow else await site.ecs.seats.occupy(grant.run_id, call.claimant)
        if not seat:
            raise ApiError(410, "run_over", "This task is not needed.")
        if not (run := seat.run):
            return _reply(Standby())
        token = signer.token("claim", Grant(run.workflow, run.issue_id, run.run_id))
        return _reply(Standby(run.run_id, token))

    @router.post("/restore")
    async def restore(request: Request) -> Response:
        name = _snapshot(await _live_grant(site, request))
        url = bucket.link("get", name) if bucket.has(name) else ""
        return _reply(Transfer(url, exclude=site.settings.snapshot_exclude, max_bytes=max_bytes))

    @router.post("/save")
    async def save(request: Request) -> Response:
        name = _snapshot(await _live_grant(site, request))
        return _reply(Transfer(bucket.link("put", name, await _size(request, max_bytes))))

    @router.post("/discard")
    async def discard(request: Request) -> Response:
        bucket.delete(_snapshot(await _live_grant(site, request)))
        return _reply(Transfer())

    @router.post("/parcel")
    async def parcel(request: Request) -> Response:
        await _live_grant(site, request)
        name, size = secrets.token_hex(16), await _size(request, _PARCEL_MAX_BYTES)
        return _reply(Transfer(bucket.link("put", PARCELS + name, size), name))

    return router


def _grant(site: Site, request: Request, scope: Scope) -> Grant:
    if not (grant := site.runtime.signer.verify(scope, bearer(request))):
        raise ApiError(401, "invalid_token", "The token does not allow this call.")
    return grant


async def _live_grant(site: Site, request: Request) -> Grant:
    grant = _grant(site, request, "run")
    if not await site.is_live(*grant):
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
