"""`sortie host`: the fork server on an SSH host.

It answers the requests of one connection, and after that stays for as long as it has runners.
"""

import os
import secrets
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx

from sortie_engine import __version__, protocol
from sortie_engine.http import certificates
from sortie_engine.protocol import decode, encode
from sortie_engine.runner.process.fork_server import ForkServer, write_line
from sortie_engine.runner.process.pid_lock import PidLock, remove_older
from sortie_engine.runner.sandbox import TRIAL_COMMAND
from sortie_engine.runner.ssh.messages import Greeting, Reply, Request
from sortie_engine.runner.ssh.ssh_shim import state_folder

_TUNNEL_ABANDONED_S = 60
_REACH_WITHIN_S = 3


def serve(deployment: str, idle_timeout_s: float) -> None:
    """Answers requests until the connection closes, or is silent for `idle_timeout_s`.

    `deployment` names the folders, so that services with different stores can share a host.
    """
    os.chdir(Path.home())
    # Agents' installers put them there, and only a login shell would add it.
    os.environ["PATH"] = f"{os.environ.get('PATH', os.defpath)}:{Path.home()}/.local/bin"
    home = state_folder() / deployment
    tunnel = _tunnel_folder(deployment) / f"{secrets.token_hex(4)}.sock"
    with ThreadPoolExecutor() as meanwhile:  # OpenSSL needs no GIL, and a launch may be waiting.
        meanwhile.submit(certificates)
        handler = _RequestHandler(home)
    with (home / "crashes.log").open("ab") as crashes:
        os.dup2(crashes.fileno(), 2)
    # The newline ends whatever the shell's start-up files have printed.
    write_line("\n" + encode(Greeting(protocol.VERSION, __version__, str(tunnel))).decode())
    with suppress(ConnectionError):
        for line in handler.fork_server.lines(idle_timeout_s):
            with suppress(FileNotFoundError):
                os.utime(tunnel)
            _send(handler.answer(decode(Request, line)))
            handler.report_adopted()
    # sshd can take hours to notice a cut link. Until then, calls into its tunnel would hang.
    tunnel.unlink(missing_ok=True)
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1):
        os.dup2(nothing, descriptor)
    handler.fork_server.wait_for_runners()


def _tunnel_folder(deployment: str) -> Path:
    """Not in the home folder, which may be on the network, or too long a path for a socket."""
    folder = Path("/tmp", f"sortie-{os.getuid()}-{deployment}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        sys.exit(f"{folder} is another user's. Remove it.")
    remove_older(folder.glob("*.sock"), _TUNNEL_ABANDONED_S)
    return folder


def _send(message: Reply) -> None:
    write_line(encode(message).decode())


def _report_death(run_id: str) -> None:
    _send(Reply(0, died=run_id))


class _RequestHandler:
    def __init__(self, home: Path) -> None:
        self._home, self.fork_server = home, ForkServer(home, _report_death)
        self._adopted: set[str] = set()

    def answer(self, request: Request) -> Reply:
        if request.launch:
            self.fork_server.launch(request.launch)
        if request.probe:
            return self._probe(request)
        if request.program and not shutil.which(request.program):
            return Reply(request.number, fault=f"not on {os.environ['PATH']}")
        if request.sandbox:
            tried = subprocess.run(TRIAL_COMMAND, input="", capture_output=True, text=True)
            return Reply(request.number, fault=tried.stderr.strip() if tried.returncode else "")
        return Reply(request.number, fault=request.url and _why_unreachable(request.url))

    def _probe(self, request: Request) -> Reply:
        lock = PidLock(self._home, run_id := request.probe)
        if request.kill:
            lock.kill()
        elif run_id in self.fork_server.runners.values():  # It may be too new to have its pid file.
            return Reply(request.number, is_alive=True)
        if lock.is_gone():
            return Reply(request.number, last_words=lock.undelivered_report())
        self._adopted.add(run_id)
        return Reply(request.number, is_alive=True)

    def report_adopted(self) -> None:
        """Reports the deaths of an earlier connection's runners, whose fork server cannot."""
        for run_id in [run for run in self._adopted if PidLock(self._home, run).pid() is None]:
            self._adopted.remove(run_id)
            _report_death(run_id)


def _why_unreachable(url: str) -> str:
    try:
        httpx.get(f"{url.rstrip('/')}/livez", timeout=_REACH_WITHIN_S, verify=certificates())
    except httpx.ReadTimeout:
        pass  # A service that is slow to answer is within reach all the same.
    except httpx.HTTPError as fault:
        return str(fault) or "timed out"
    return ""
