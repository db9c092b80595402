"""One SSH connection to a host, with `sortie host` running at its far end."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path, PurePosixPath

import asyncssh

from sortie_engine.control.ports.store import Store
from sortie_engine.control.runners.tokens import Signer
from sortie_engine.launchers.ssh.connect import connect
from sortie_engine.launchers.ssh.startup import HostProcess, start_host_process
from sortie_engine.launchers.ssh.target import HostFault, Target
from sortie_engine.protocol import decode, encode
from sortie_engine.runner.ssh.messages import Reply, Request
from sortie_engine.supervisor import Supervisor


def _broken(cause: object) -> HostFault:
    return HostFault(
        f"the connection broke: {str(cause) or 'no answer'}", "Check the host and its network."
    )


class HostConnection:
    """Sends requests to `sortie host`, and matches its replies to them by number."""

    def __init__(self, process: HostProcess, target: Target, url: str) -> None:
        self._process, self._target = process, target
        self.url = url  # Where its runners find the service.
        self._has_tunnel = self._is_url_checked = url.startswith("unix:")
        self._numbers = count(1)
        self._awaited: dict[int, asyncio.Future[Reply]] = {}
        self.is_dead = asyncio.Event()

    async def ask(self, request: Request, more_s: float = 0) -> Reply:
        """Sends a request and waits for its reply. Raises HostFault if none comes in time."""
        number = next(self._numbers)
        reply = self._awaited[number] = asyncio.Future[Reply]()
        try:
            if self.is_dead.is_set():
                raise BrokenPipeError
            request = replace(request, number=number, has_tunnel=self._has_tunnel)
            self._process.stdin.write(encode(request).decode() + "\n")
            async with asyncio.timeout(self._target.idle_timeout_s + more_s):
                return await reply
        except (OSError, asyncssh.Error) as fault:
            self.is_dead.set()
            raise _broken(fault) from None
        finally:
            del self._awaited[number]

    async def check_url(self) -> None:
        """Has the host try the service's URL, until that has worked once. Raises HostFault."""
        if not self._is_url_checked and (fault := (await self.ask(Request(url=self.url))).fault):
            fix = "Let it through, or change server.public_url."
            raise HostFault(f"it cannot reach the service at {self.url}: {fault}", fix)
        self._is_url_checked = True

    async def listen(self, on_death: Callable[[str], None]) -> None:
        """Reads replies until the connection ends. `on_death` gets each dead runner's run id."""
        with suppress(OSError, asyncssh.Error, ValueError):
            async for text in self._process.stdout:
                self._deliver(decode(Reply, text), on_death)
        self.close()

    def _deliver(self, reply: Reply, on_death: Callable[[str], None]) -> None:
        if reply.died:
            on_death(reply.died)
        elif (awaited := self._awaited.get(reply.number)) and not awaited.done():
            awaited.set_result(reply)

    def close(self) -> None:
        """Marks the connection as dead, and fails the requests that wait for a reply."""
        self.is_dead.set()
        for awaited in self._awaited.values():
            if not awaited.done():
                awaited.set_exception(ConnectionResetError("it was closed"))


@asynccontextmanager
async def open_connection(
    target: Target,
    store: Store,
    service: str | Path,
    on_death: Callable[[str], None] = lambda run_id: None,
    supervisor: Supervisor | None = None,
    on_slow_install: Callable[[], None] = lambda: None,
) -> AsyncIterator[HostConnection]:
    """Connects, installs Sortie on the host if it is missing, and starts `sortie host` there.

    `service` is where runners will call: a public URL, or a local socket to tunnel to.
    Raises HostFault and StoreError.
    """
    deployment = (await Signer.load(store)).marker("hosts")[:16]
    async with AsyncExitStack() as stack:
        ssh = await connect(target, store, stack)
        try:
            process, greeting = await start_host_process(ssh, target, deployment, on_slow_install)
            if isinstance(service, Path):
                async with asyncio.timeout(2 * target.idle_timeout_s):
                    await ssh.forward_remote_path(greeting.tunnel, str(service))
                service = f"unix:{PurePosixPath(greeting.tunnel).parent}"
        except asyncssh.ChannelListenError:
            fix = "Allow remote forwarding of sockets in its sshd_config, or set server.public_url."
            raise HostFault("it refused the tunnel back to the service", fix) from None
        except (OSError, asyncssh.Error) as fault:
            raise _broken(fault) from None
        connection = HostConnection(process, target, service)
        stack.callback(connection.close)
        listen = partial(connection.listen, on_death)
        stack.callback((supervisor or Supervisor()).start("ssh_listener", listen).cancel)
        yield connection
