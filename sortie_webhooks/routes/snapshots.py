"""The routes by which a runner in a container keeps its workspace from one run to the next.

The archive never passes through the service: the runner gets a presigned URL for it.
`sortie_engine.task_protocol` has the messages.
"""

from typing import Literal, Protocol
from urllib.parse import quote

from fastapi import APIRouter, Request, Response

from sortie_engine import protocol
from sortie_engine.control.context import Runtime
from sortie_engine.task_protocol import Transfer
from sortie_webhooks.routes.runner_requests import read_upload_size, reply, require_live_grant


class SnapshotStorage(Protocol):
    """Where the archives are kept, such as an S3 bucket. Each method raises StoreError."""

    def has(self, name: str) -> bool: ...

    def delete(self, name: str) -> None: ...

    def link(self, verb: Literal["get", "put"], name: str, size: int | None = None) -> str:
        """A URL that allows this one request, without any other credential."""


def routes(
    runtime: Runtime, storage: SnapshotStorage, *, exclude: tuple[str, ...], max_bytes: int
) -> APIRouter:
    """`exclude` has the globs that a runner leaves out of its archive."""
    router = APIRouter(prefix=protocol.PREFIX, include_in_schema=False)

    async def snapshot_name(request: Request) -> str:
        grant = await require_live_grant(runtime, request)
        return f"snapshots/{grant.workflow}/{quote(grant.issue_id, safe='')}.tar.gz"

    @router.post("/restore")
    async def restore(request: Request) -> Response:
        name = await snapshot_name(request)
        url = storage.link("get", name) if storage.has(name) else ""
        return reply(Transfer(url, exclude=exclude, max_bytes=max_bytes))

    @router.post("/save")
    async def save(request: Request) -> Response:
        name, size = await snapshot_name(request), await read_upload_size(request, max_bytes)
        return reply(Transfer(storage.link("put", name, size)))

    @router.post("/discard")
    async def discard(request: Request) -> Response:
        storage.delete(await snapshot_name(request))
        return reply(Transfer())

    return router
