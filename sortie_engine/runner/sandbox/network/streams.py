"""Moves bytes and HTTP requests from one connection to another. Answers are never held back."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import h11

from sortie_engine.runner.sandbox.network.keys import Headers

_CHUNK_BYTES = 256 * 1024
_HEAD_MAX_BYTES = 256 * 1024


async def pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(_CHUNK_BYTES):
        writer.write(data)
        await writer.drain()


async def both_ways(
    sending: Coroutine[Any, Any, None],
    server_reader: asyncio.StreamReader,
    server_writer: asyncio.StreamWriter,
    client: asyncio.StreamWriter,
) -> None:
    """Runs `sending` while the server's bytes go to the client. Ends when the server does."""

    async def send() -> None:
        with suppress(OSError, h11.ProtocolError):
            await sending
            if server_writer.can_write_eof():  # The client may still want the answer.
                server_writer.write_eof()
                return
        server_writer.close()

    task = asyncio.create_task(send())
    try:
        await pump(server_reader, client)
    finally:
        task.cancel()
        server_writer.close()


class Requests:
    """The requests on one connection. Each method raises h11.ProtocolError and OSError."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader = reader
        self._parser = h11.Connection(h11.SERVER, _HEAD_MAX_BYTES)

    async def _event(self) -> object:
        while (event := self._parser.next_event()) is h11.NEED_DATA:
            self._parser.receive_data(await self._reader.read(_CHUNK_BYTES))
        return event

    async def next(self) -> h11.Request | None:
        """The next request's head, or None once the client has hung up."""
        # h11 would wait for the answer to the last one, which goes past it.
        unread, self._parser = self.unread, h11.Connection(h11.SERVER, _HEAD_MAX_BYTES)
        if unread:
            self._parser.receive_data(unread)
        return event if isinstance(event := await self._event(), h11.Request) else None

    @property
    def unread(self) -> bytes:
        return self._parser.trailing_data[0]

    async def pass_on(
        self, method: bytes, target: bytes, headers: Headers, server: asyncio.StreamWriter
    ) -> None:
        """Sends this head, and then the body of the present request."""
        # With both, the server might end the body elsewhere than here, and find a request in it.
        if {b"content-length", b"transfer-encoding"} <= {name.lower() for name, _ in headers}:
            raise h11.RemoteProtocolError("the request gives its length twice")
        writer = h11.Connection(h11.CLIENT)
        server.write(writer.send(h11.Request(method=method, target=target, headers=list(headers))))
        while isinstance(event := await self._event(), h11.Data):
            server.write(writer.send(event))
            await server.drain()
        server.write(writer.send(h11.EndOfMessage()))

    async def pass_the_rest(self, server: asyncio.StreamWriter) -> None:
        """For a tunnel or a WebSocket, after which no more HTTP is spoken."""
        server.write(self.unread)
        await pump(self._reader, server)
