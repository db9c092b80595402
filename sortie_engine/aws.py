"""Makes the clients that talk to AWS. They are set up by the usual `AWS_*` variables."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from threading import Lock
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from sortie_engine import __version__

FAULTS: tuple[type[Exception], ...] = (BotoCoreError, ClientError)
_QUICK_S = 3  # A tracker waits ten seconds for its answer.
_CALLS_AT_ONCE = 32
_threads = ThreadPoolExecutor(_CALLS_AT_ONCE)  # The default pool has six on Lambda.
_session = cache(botocore.session.get_session)
_making = Lock()  # Clients may be shared between threads, but a session may not.


def client(service: str, timeout_s: int = _QUICK_S) -> Any:
    """The shared client for that service, made on first use."""
    with _making:
        return _client(service, timeout_s)


@cache
def _client(service: str, timeout_s: int) -> Any:
    config = Config(
        connect_timeout=_QUICK_S,
        read_timeout=timeout_s,
        retries={"mode": "standard", "total_max_attempts": 3},
        max_pool_connections=_CALLS_AT_ONCE,
        signature_version="s3v4" if service == "s3" else None,
        # By default a presigned URL names no region, which fails for a new bucket.
        s3={"addressing_style": "path" if "AWS_ENDPOINT_URL" in os.environ else "virtual"},
        user_agent_extra=f"sortie/{__version__}",
    )
    return _session().create_client(service, config=config)


async def in_thread(call: Callable[..., Any], *arguments: Any, **request: Any) -> Any:
    """Runs a blocking SDK call without blocking the event loop."""
    job = partial(call, *arguments, **request)
    return await asyncio.get_running_loop().run_in_executor(_threads, job)


def answer(fault: Exception) -> dict[str, Any]:
    """The response in an SDK error. Empty if AWS was not reached."""
    return getattr(fault, "response", None) or {}


def code(fault: Exception) -> str:
    """The code in an SDK error, such as `ThrottlingException`."""
    return str(answer(fault).get("Error", {}).get("Code", ""))
