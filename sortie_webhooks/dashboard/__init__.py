"""The dashboard: pages drawn on the server from the operations that the API offers."""

import sys

from fastapi import APIRouter
from fastapi.responses import RedirectResponse

from sortie_webhooks.dashboard import actions, login, pages, rendering
from sortie_webhooks.service import Service


def routes(service: Service) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.get("/")
    @router.get("/ui")
    async def home() -> RedirectResponse:
        return RedirectResponse("/ui/", 302)

    router.add_api_route("/ui/static/{name}", rendering.asset)
    for part in (login, actions, pages):
        router.include_router(part.routes(service))
    return router


def link(url: str, token: str) -> str:
    """The dashboard's address, for the log. Only a terminal gets the token: a file may leak."""
    # A browser sends no fragment, so the token reaches no proxy's log.
    return f"{url}/ui/#token={token}" if token and sys.stderr.isatty() else f"{url}/ui/"
