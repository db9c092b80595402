"""Makes the HTTP clients that talk to other services."""

import ssl
from functools import cache
from typing import Any

import httpx

from sortie_engine import __version__

TIMEOUT_S = 10


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()  # Loading the certificates takes tens of milliseconds.


def client(
    headers: dict[str, str] | None = None, timeout: float = TIMEOUT_S, **options: Any
) -> httpx.AsyncClient:
    headers = {"User-Agent": f"sortie/{__version__}"} | (headers or {})
    return httpx.AsyncClient(headers=headers, verify=_tls(), timeout=timeout, **options)


def describe(fault: Exception) -> str:
    return f"{type(fault).__name__}: {fault}".removesuffix(": ")
