"""Sorts what goes wrong in an agent program by what Sortie should do next."""

import re
import time

from sortie_engine.protocol import TOOL_SERVER
from sortie_engine.runner.failure import RunFailed
from sortie_engine.runner.process.children import Child

_RETRIES_MAX, _WAIT_MAX_MS = 3, 60_000
_BAD_COMMAND_LINE = re.compile(r"error: |Unknown argument")


def login_refused(said: str, advice: str) -> RunFailed:
    return RunFailed("credential_refused", f"its login was refused ({said}). {advice}")


def no_tools(said: object = "") -> RunFailed:
    text = f"the MCP server {TOOL_SERVER} did not connect"
    return RunFailed("tools_unavailable", f"{text}: {said}" if said else text)


def session_lost() -> RunFailed:
    return RunFailed("session_lost", "the session to resume is gone")


def of_status(status: object, said: str, login_advice: str, resets_at: int = 0) -> RunFailed:
    """The failure that fits the HTTP status with which the model's provider answered."""
    match status:
        case 401 | 403:
            return login_refused(said, login_advice)
        case 402 | 429:
            return RunFailed("usage_limit", said, resets_at)
        case 404:  # An unknown model.
            return RunFailed("agent_misconfigured", said)
        case 413:
            return RunFailed("turn_token_limit", said)
    return RunFailed("turn_failed", said)


def is_long(wait_ms: float) -> bool:
    return wait_ms > _WAIT_MAX_MS


def raise_if_limit_lasts(said: str, attempt: int, wait_ms: int, resets_at: int = 0) -> None:
    """Fails the turn unless a rate limit is brief: a long wait holds a slot and looks stalled."""
    if attempt > _RETRIES_MAX or is_long(wait_ms):
        raise RunFailed("usage_limit", said, resets_at or round(time.time() * 1000 + wait_ms))


async def exited(child: Child) -> RunFailed:
    """The failure of a program that ended before it answered."""
    code, said = await child.wait(), child.output.decode(errors="replace").strip()
    if _BAD_COMMAND_LINE.match(said):
        return RunFailed("agent_misconfigured", said)
    return RunFailed("port_exit", f"it exited with {code} before answering: {said}")
