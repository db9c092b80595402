"""Does, once and ahead of time, the slow first steps that every runner would otherwise repeat."""

import asyncio
from contextlib import suppress

import httpx

from sortie_engine import kinds, protocol


def warm_up() -> None:
    for name in kinds.names("agents"):
        with suppress(ImportError):  # A broken plug-in should fail only the runs that need it.
            kinds.find("agents", name).settings.model_rebuild()
    for message in (
        protocol.Claim(""),
        protocol.Listen(),
        protocol.Progress(),
        protocol.StepReport(0),
        protocol.Finish(),
    ):
        protocol.encode(message)
    for shape in (protocol.Launch, protocol.Job, protocol.RunnerSignals):
        with suppress(ValueError):
            protocol.decode(shape, "{}")
    protocol.decode_instruction(protocol.encode(protocol.End("succeeded")))
    asyncio.run(_import_http_stack())


async def _import_http_stack() -> None:
    """httpx imports most of what it needs on its first request."""
    transport = httpx.AsyncHTTPTransport(uds="/dev/null", verify=False)
    async with httpx.AsyncClient(transport=transport) as client:
        with suppress(httpx.HTTPError):
            await client.post("http://sortie/")
