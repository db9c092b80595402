"""Serves the command `sandboxed` for as long as an operator's script runs."""

import asyncio
import json
import os
import shlex
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from sortie_engine.runner.failure import RunFailed
from sortie_engine.runner.process.pid_lock import socket_folder

Run = Callable[[list[str], Path, list[int]], Awaitable[int]]
"""Runs a command in that folder, on those three streams, and returns its exit code."""
_NOT_STARTED = 127


@asynccontextmanager
async def served(run_id: str, run: Run) -> AsyncIterator[Path]:
    """Yields the folder that holds the command."""
    with socket_folder(run_id) as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := f"{folder}/socket")
        listener.listen()
        listener.setblocking(False)
        client = sys.executable, "-I", "-S", str(Path(__file__).with_name("script_client.py")), path
        command = Path(folder, "sandboxed")
        command.write_text(f'#!/bin/sh\nexec {shlex.join(client)} "$@"\n')
        command.chmod(0o700)
        task = asyncio.create_task(_serve(listener, run))
        try:
            yield Path(folder)
        finally:
            task.cancel()
            await asyncio.wait([task])


async def _serve(listener: socket.socket, run: Run) -> None:
    """One at a time, since the workspace is made safe for the script again after each."""
    while True:
        client, _ = await asyncio.get_running_loop().sock_accept(listener)
        with client, suppress(OSError, ValueError):
            client.settimeout(10)  # It sends all at once.
            streams = socket.recv_fds(client, 1, 3)[1]
            try:
                argv, folder = json.loads(client.makefile("rb").read())
                code = await _run(run, argv, Path(folder), streams)
            finally:
                for stream in streams:
                    os.close(stream)
            client.sendall(b"%d" % code)


async def _run(run: Run, argv: list[str], folder: Path, streams: list[int]) -> int:
    try:
        code = await run(argv, folder, streams)
    except (RunFailed, OSError) as fault:
        os.write(streams[2], os.fsencode(f"sandboxed: {argv[0]}: {fault}\n"))
        return _NOT_STARTED
    return 128 - code if code < 0 else code
