"""The HTTP request that all notifiers make. Errors never show its URL, which may be a secret."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from sortie_engine.control.ports.notifier import SendError
from sortie_engine.core.times import HOUR, SECOND, Millis

_WAIT_MAX = HOUR


def _url(text: str) -> str:
    if not re.fullmatch(r"https?://[^\s/]\S*", text.strip()):
        raise ValueError("must be an http(s) URL")
    return text.strip()


Url = Annotated[str, AfterValidator(_url), Field(repr=False)]


async def post_json(url: str, body: Any) -> None:
    """Posts the body. Raises SendError, which says whether and when to try again."""
    import httpx  # Not at the top: `sortie validate` loads the notifiers, and should be quick.

    from sortie_engine import http

    try:
        # Streamed, so that the answer's body is never read, whatever its size.
        async with http.client() as client, client.stream("POST", url, json=body) as response:
            status, wait = response.status_code, response.headers.get("retry-after", "")
    except (httpx.HTTPError, httpx.InvalidURL) as fault:
        raise SendError(f"cannot reach the destination ({type(fault).__name__}).") from None
    if not response.is_success:
        raise SendError(
            f"the destination answered {status}.",
            is_refusal=status < 500 and status not in (408, 429),
            retry_in_ms=_retry_after(wait) if status == 429 else 0,
        )


def _retry_after(seconds: str) -> Millis:
    is_number = re.fullmatch(r"[0-9]+(\.[0-9]+)?", seconds)
    return int(min(float(seconds) * SECOND, _WAIT_MAX)) if is_number else 0
