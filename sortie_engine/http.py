"""Makes the HTTP clients that talk to other services."""

import ssl
from functools import cache
from typing import Any

import httpx

from sortie_engine import __version__

TIMEOUT_S = 10


@cache
def certificates() -> ssl.SSLContext:
    return httpx.create_ssl_context()  # Loading the certificates takes tens of milliseconds.


def client(
    headers: dict[str, str] | None = None, timeout: float = TIMEOUT_S, **options: Any
) -> httpx.AsyncClient:
    headers = {"User-Agent": f"sortie/{__version__}"} | (headers or {})
    return httpx.AsyncClient(headers=headers, verify=certificates(), timeout=timeout, **options)


async def read_at_most(response: httpx.Response, max_bytes: int) -> bytes | None:
    """The body of a streamed response; None as soon as it is longer."""
    content = bytearray()
    async for chunk in response.aiter_bytes():
        content += chunk
        if len(content) > max_bytes:
            return None
    return bytes(content)


def describe(fault: Exception) -> str:
    return f"{type(fault).__name__}: {fault}".removesuffix(": ")
