"""JSON-RPC with an agent program, over its standard input and output."""

import asyncio
import json
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from sortie_engine.runner.agents import failures
from sortie_engine.runner.agents.port import AgentContext, Json
from sortie_engine.runner.agents.turns import Turns
from sortie_engine.runner.failure import RunFailed
from sortie_engine.runner.process.children import by_content_length, by_line

_METHOD_NOT_FOUND = -32601


class RpcError(RunFailed):
    """Unless the caller knows better, a call that the program turns down fails the turn."""

    def __init__(self, method: str, error: Json) -> None:
        self.code, data = error.get("code"), error.get("data")
        self.said = f"{error.get('message')} {json.dumps(data) if data else ''}".strip()
        super().__init__("turn_failed", f"{method}: {self.said}")


class Peer:
    """`receive` gets the program's notifications and requests, and returns a request's result."""

    def __init__(
        self,
        context: AgentContext,
        turns: Turns,
        receive: Callable[[str, Json], Json | None],
        *,
        has_headers: bool = False,
    ) -> None:
        self._context, self._turns, self._receive = context, turns, receive
        self._has_headers, self._ids = has_headers, count(1)
        self._replies: dict[Any, asyncio.Future[Json]] = {}

    async def launch(self, arguments: Sequence[str], env: dict[str, str] | None = None) -> None:
        framing = by_content_length if self._has_headers else by_line
        self.child = await self._context.spawn(arguments, env, framing)
        self._turns.watch(self._read())

    async def call(self, method: str, /, **params: Any) -> Json:
        """Leaves out parameters that are None or empty text. Raises RpcError."""
        number = next(self._ids)
        self._replies[number] = asyncio.get_running_loop().create_future()
        given = {name: value for name, value in params.items() if value not in (None, "")}
        self.write(id=number, method=method, params=given)
        try:
            reply = await self._replies[number]
        finally:
            del self._replies[number]
        if "error" in reply:
            raise RpcError(method, reply["error"])
        return reply.get("result") or {}

    def write(self, **message: Any) -> None:
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        header = b"Content-Length: %d\r\n\r\n" % len(body)
        self.child.write(header + body if self._has_headers else body + b"\n")

    async def _read(self) -> None:
        async for message in self._context.messages(self.child):
            with self._turns.failing():
                self._take(message)
            await asyncio.sleep(0)  # A caller sees its reply before what follows it is read.
        self._turns.fail(await failures.exited(self.child))
        for reply in self._replies.values():
            reply.cancel()

    def _take(self, message: Json) -> None:
        if "method" not in message:
            if (reply := self._replies.get(message.get("id"))) and not reply.done():
                reply.set_result(message)
            return
        result = self._receive(message["method"], message.get("params") or {})
        if "id" in message and result is None:
            self.write(
                id=message["id"], error={"code": _METHOD_NOT_FOUND, "message": "Not offered"}
            )
        elif "id" in message:
            self.write(id=message["id"], result=result)
