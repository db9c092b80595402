"""Makes the HTTP clients that talk to other services."""

import ssl
from functools import cache
from typing import Any

import httpx

from sortie_engine import __version__

TIMEOUT_S = 10


@cache
def certificates() -> ssl.SSLContext:
    """The TLS context that all clients share."""
    return httpx.create_ssl_context()  # Loading the certificates takes tens of milliseconds.


def client(
    headers: dict[str, str] | None = None, timeout: float = TIMEOUT_S, **options: Any
) -> httpx.AsyncClient:
    """An HTTP client with Sortie's user agent, timeout and shared certificates."""
    headers = {"User-Agent": f"sortie/{__version__}"} | (headers or {})
    return httpx.AsyncClient(headers=headers, verify=certificates(), timeout=timeout, **options)


async def read_at_most(response: httpx.Response, max_bytes: int) -> bytes | None:
    """Reads a streamed response's body. Returns None as soon as it exceeds `max_bytes`."""
    content = bytearray()
    async for chunk in response.aiter_bytes():
        content += chunk
        if len(content) > max_bytes:
            return None
    return bytes(content)


def describe(fault: Exception) -> str:
    """An exception's type and text. The type is included because httpx's often have no text."""
    return f"{type(fault).__name__}: {fault}".removesuffix(": ")
