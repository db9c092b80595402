"""Starts the programs of a run inside its sandbox, so that they look like any other child."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from sortie_engine.runner.clock import AwakeClock
from sortie_engine.runner.process.children import Child, Processes, Streams
from sortie_engine.runner.sandbox.link import Link

Entry = Callable[[Mapping[str, str]], Awaitable[tuple[Link, Mapping[str, str]]]]
"""Gives the running sandbox, and a program's variables as they must be in there."""


class _Transport(asyncio.SubprocessTransport):
    def __init__(self) -> None:
        super().__init__()
        self.pipes: dict[int, asyncio.BaseTransport] = {}
        self.exit_code: int | None = None

    def get_pid(self) -> int:
        return 0  # A number from the sandbox would name another process out here.

    def get_pipe_transport(self, fd: int) -> asyncio.BaseTransport | None:
        return self.pipes.get(fd)

    def get_returncode(self) -> int | None:
        return self.exit_code

    def close(self) -> None:
        for pipe in self.pipes.values():
            pipe.close()


class _Output(asyncio.Protocol):
    def __init__(self, child: Child, number: int) -> None:
        self._child, self._number = child, number

    def data_received(self, data: bytes) -> None:
        self._child.pipe_data_received(self._number, data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._child.pipe_connection_lost(self._number, exc)


class SandboxedProcesses(Processes):
    """Stopping them also stops those of `outside`, such as what a hook has left running."""

    def __init__(self, outside: Processes, clock: AwakeClock, entry: Entry) -> None:
        super().__init__(outside.run_id, clock)
        self._outside, self._entry = outside, entry
        self._link: Link | None = None

    async def _launch(
        self,
        child: Child,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        streams: Streams,
        pass_fds: Sequence[int] = (),
    ) -> None:
        link, env = await self._entry(env)
        self._link, transport, pid = link, _Transport(), 0

        def on_exit(code: int) -> None:
            transport.exit_code = code
            # After `start` has returned the pid, which the child needs to end its group.
            asyncio.get_running_loop().call_soon(child.process_exited)

        with ExitStack() as theirs:
            try:
                ends = await _connect(child, transport, streams, theirs)
                child.connection_made(transport)
                child.send_to_group = lambda number: link.signal_group(pid, number) if pid else None
                pid = await link.start(argv, cwd, env, ends, on_exit)
            except BaseException:
                transport.close()
                raise

    async def stop_inside(self) -> None:
        if self._link:
            with suppress(OSError):
                await self._link.stop_all()

    async def stop_all(self, grace_ms: float) -> None:
        await self._ask_to_stop(grace_ms)
        await self.stop_inside()
        await self._outside.stop_all(grace_ms)


async def _connect(
    child: Child, transport: _Transport, streams: Streams, theirs: ExitStack
) -> list[int]:
    """Makes the pipes that `streams` asks for. Returns the program's ends of its three streams."""
    loop, ends = asyncio.get_running_loop(), list[int]()
    for number, wanted in enumerate(streams):
        if wanted == asyncio.subprocess.PIPE:
            reading, writing = os.pipe()
            ours, end = (reading, writing) if number else (writing, reading)
            theirs.callback(os.close, end)
            pipe = os.fdopen(ours, "rb" if number else "wb", 0)
            transport.pipes[number], _ = await (
                loop.connect_read_pipe(lambda: _Output(child, number), pipe)  # noqa: B023
                if number
                else loop.connect_write_pipe(asyncio.Protocol, pipe)
            )
        elif wanted == asyncio.subprocess.DEVNULL:
            theirs.callback(os.close, end := os.open(os.devnull, os.O_RDWR))
        else:
            end = ends[1] if wanted == asyncio.subprocess.STDOUT else wanted
        ends.append(end)
    return ends
