"""The runner's end of the socket to a sandbox's first process."""

import asyncio
import marshal
import os
import signal
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from errno import EPIPE
from itertools import count
from pathlib import Path
from typing import Any

from sortie_engine.runner.sandbox import first_process
from sortie_engine.runner.sandbox.first_process import LENGTH, RECORD

_SEND_WITHIN_S = 30


class Link:
    """Each request raises OSError. `on_limit` gets the event of a limit that has been hit."""

    def __init__(self, channel: socket.socket, on_limit: Callable[[int], None]) -> None:
        self._channel, self._on_limit, self._numbers = channel, on_limit, count(1)
        self._answers: dict[int, asyncio.Future[tuple[int, list[int]]]] = {}
        self._exits: dict[int, Callable[[int], None]] = {}
        self.is_open = True
        channel.settimeout(_SEND_WITHIN_S)
        asyncio.get_running_loop().add_reader(channel, self._read)

    def _send(self, number: int, name: str, arguments: Any, streams: Sequence[int] = ()) -> None:
        if not self.is_open:
            raise OSError(EPIPE, "the sandbox has ended")
        body = marshal.dumps((number, name, arguments))
        head = LENGTH.pack(len(body))
        socket.send_fds(self._channel, [head], streams) if streams else self._channel.send(head)
        self._channel.sendall(body)

    async def _ask(
        self, name: str, *arguments: Any, streams: Sequence[int] = (), number: int = 0
    ) -> tuple[int, list[int]]:
        number = number or next(self._numbers)
        self._send(number, name, arguments, streams)
        answer = self._answers[number] = asyncio.Future()
        try:
            return await answer
        finally:
            del self._answers[number]

    def _read(self) -> None:
        try:
            data, descriptors, _, _ = socket.recv_fds(self._channel, RECORD.size, 1)
        except OSError:
            data = b""
        if len(data) < RECORD.size:
            return self.close()
        number, event, value = RECORD.unpack(data)
        if event == first_process.EXITED:
            self._exits.pop(number, lambda _: None)(value)
        elif event not in (first_process.DONE, first_process.FAILED):
            self._on_limit(event)
        elif (answer := self._answers.get(number)) and not answer.done():
            if event == first_process.FAILED:
                self._exits.pop(number, None)
                answer.set_exception(OSError(value, os.strerror(value)))
            else:
                answer.set_result((value, descriptors))
        return None

    async def begin(self, canary: Path, port: int, memory_max: int, processes_max: int) -> bool:
        """Sets the limits. Returns whether the file and the port outside are both out of reach."""
        return not (await self._ask("begin", str(canary), port, memory_max, processes_max))[0]

    async def start(
        self,
        argv: Sequence[str],
        folder: Path,
        env: Mapping[str, str],
        streams: Sequence[int],
        on_exit: Callable[[int], None],
    ) -> int:
        """Starts a program in a session of its own, and returns its pid in the sandbox."""
        self._exits[number := next(self._numbers)] = on_exit
        arguments = list(argv), str(folder), dict(env)
        return (await self._ask("start", *arguments, streams=streams, number=number))[0]

    def signal_group(self, pid: int, which: int) -> None:
        with suppress(OSError):
            self._send(next(self._numbers), "signal_group", (pid, int(which)))

    async def new_socket(self) -> socket.socket:
        """A TCP socket in the sandbox's network, which the runner can listen or connect with."""
        made = socket.socket(fileno=(await self._ask("new_socket"))[1][0])
        made.setblocking(False)
        made.set_inheritable(False)
        return made

    async def stop_all(self) -> None:
        await self._ask("stop_all")

    def close(self) -> None:
        """The first process exits when it finds the socket closed, and takes all others with it."""
        if not self.is_open:
            return
        self.is_open = False
        asyncio.get_running_loop().remove_reader(self._channel)
        self._channel.close()
        for answer in (answer for answer in self._answers.values() if not answer.done()):
            answer.set_exception(OSError(EPIPE, "the sandbox has ended"))
        while self._exits:
            self._exits.popitem()[1](-signal.SIGKILL)
