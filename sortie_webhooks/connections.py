"""Bounds the time, memory and connections that strangers can take on the public port.

Nothing shows that a delivery is authentic until all of it has arrived. But a real one is sent at
once, so room is made by dropping the oldest connections that still keep the service waiting.
"""

import asyncio
import resource
import time
from collections import Counter
from dataclasses import dataclass
from typing import Literal

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from sortie_engine.logs import log

HEADERS_MAX_BYTES = 64 * 1024
IDLE_MAX_S = 75  # Longer than a proxy keeps a connection for reuse.
_CONNECTIONS_MAX = 2048
_LOG_EVERY_S = 60  # Anyone can cause these.

_Part = Literal["request", "headers", "body"]


@dataclass(frozen=True, slots=True)
class Limits:
    connections: int
    held_bytes: int = 96 * 1024 * 1024  # Of all requests that have no answer yet.
    idle_s: float = IDLE_MAX_S
    headers_s: float = 10
    body_s: float = 60


def limits_here() -> Limits:
    """Leaves half of the process's files to the store, the trackers and the runners."""
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    is_unlimited = files == resource.RLIM_INFINITY
    return Limits(_CONNECTIONS_MAX if is_unlimited else min(files // 2, _CONNECTIONS_MAX))


def bounded(limits: Limits) -> type[H11Protocol]:
    """A protocol for uvicorn whose connections share these limits."""

    class Connection(_Connection):
        port = _Port(limits)

    return Connection


class _Port:
    """The open connections of one listener."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        # The bytes of each one's present request. The one that began longest ago is first.
        self._held: dict[_Connection, int] = {}
        self._total_bytes = 0
        self._dropped = Counter[str]()
        self._logged_at: dict[str, float] = {}

    def begin(self, connection: "_Connection") -> None:
        """Notes that the connection is new, or has finished a request."""
        self.forget(connection)
        self._held[connection] = 0
        if len(self._held) > self.limits.connections:
            oldest = next((each for each in self._held if each.keeps_us_waiting), connection)
            self.drop(oldest, f"over {self.limits.connections} connections are open")

    def count(self, connection: "_Connection", size: int) -> None:
        if connection not in self._held:
            return
        self._held[connection] += size
        self._total_bytes += size
        while self._total_bytes > self.limits.held_bytes:
            share = self.limits.held_bytes // len(self._held)  # A request within it is spared.
            large = (each for each, held in self._held.items() if held > share)
            if not (oldest := next((each for each in large if each.keeps_us_waiting), None)):
                return
            self.drop(oldest, f"requests hold over {self.limits.held_bytes >> 20} MiB")

    def forget(self, connection: "_Connection") -> None:
        self._total_bytes -= self._held.pop(connection, 0)

    def drop(self, connection: "_Connection", cause: str) -> None:
        self.forget(connection)
        connection.transport.abort()
        self._dropped[cause] += 1
        now = time.monotonic()
        if now >= self._logged_at.get(cause, -_LOG_EVERY_S) + _LOG_EVERY_S:
            self._logged_at[cause] = now
            log(
                "warn",
                "shedding load: dropped a connection that kept the HTTP port waiting",
                cause=cause,
                client=connection.client[0] if connection.client else "",
                dropped_so_far=self._dropped[cause],
            )


class _Connection(H11Protocol):
    port: _Port
    _awaited: _Part | None = None
    _timer: asyncio.TimerHandle | None = None

    @property
    def keeps_us_waiting(self) -> bool:
        """Whether it is idle, is still sending its request, or does not read its answer."""
        return self.conn.their_state in (h11.IDLE, h11.SEND_BODY) or (
            self.flow.write_paused or self.transport.is_closing()
        )

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await("request")
        self.port.begin(self)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._await(self._unfinished_part())
        self.port.count(self, len(data))

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.transport.is_closing():
            return
        self.port.begin(self)
        if len(self.conn.trailing_data[0]) > HEADERS_MAX_BYTES:
            self.port.drop(self, "it sent requests faster than they were answered")
        else:
            self._await(self._unfinished_part())

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._await(None)
        self.port.forget(self)

    def _unfinished_part(self) -> _Part | None:
        if self.conn.their_state is h11.IDLE:
            has_begun = self._awaited == "headers" or self.conn.trailing_data[0]
            return "headers" if has_begun else "request"
        return "body" if self.conn.their_state is h11.SEND_BODY else None

    def _await(self, part: _Part | None) -> None:
        """Sets the deadline when a part begins. More bytes of the same part do not extend it."""
        if part == self._awaited:
            return
        if self._timer:
            self._timer.cancel()
        self._awaited, self._timer = part, None
        limits = self.port.limits
        if part == "request":  # An idle connection is nothing to report.
            self._timer = self.loop.call_later(limits.idle_s, self.transport.close)
        elif part:
            within_s = limits.headers_s if part == "headers" else limits.body_s
            cause = f"its {part} took over {within_s:g} seconds"
            self._timer = self.loop.call_later(within_s, self.port.drop, self, cause)
