"""Finds and ends everything that a run has started, wherever it has gone.

On Linux, orphans become children of the runner, or of the fork server if the runner died. On
every system they can be recognised by the run's id in their environment.
"""

import ctypes
import os
import sys
import time
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from sortie_engine.protocol import RUN_VARIABLE

_PR_SET_CHILD_SUBREAPER = 36
_ROUNDS_MAX = 200


def adopt_orphans() -> bool:
    """Makes this process the parent of its orphaned descendants. False if the system cannot."""
    return sys.platform == "linux" and not ctypes.CDLL(None).prctl(
        _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0
    )


def reap_adopted(own: Container[int]) -> bool:
    """Collects adopted orphans that have exited. Returns whether any child is left."""
    if sys.platform != "linux":
        return True
    try:
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if ended.si_pid in own:  # asyncio is waiting for that one.
                break
            os.waitpid(ended.si_pid, 0)
    except ChildProcessError:
        return False
    return True


def has_children_besides(known: set[int]) -> bool:
    """Much faster than `below_us`, which reads about every process of the machine."""
    lists = list(Path("/proc/self/task").glob("*/children"))
    with suppress(OSError):
        return not lists or any({*map(int, each.read_text().split())} - known for each in lists)
    return True


def below_us(spared: Container[int] = ()) -> list[psutil.Process]:
    """All descendants of this process, except the spared children and theirs."""
    return _with_children(child for child in psutil.Process().children() if child.pid not in spared)


def marked(run_id: str) -> list[psutil.Process]:
    """The processes that have the run's id in their environment, and their descendants."""

    def is_marked(process: psutil.Process) -> bool:
        with suppress(psutil.Error, OSError):
            return process.pid != os.getpid() and process.environ().get(RUN_VARIABLE) == run_id
        return False

    return _with_children(filter(is_marked, psutil.process_iter()))


def _with_children(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    found = []
    for process in processes:
        with suppress(psutil.Error):
            found += [process, *process.children(recursive=True)]
    return found


def kill_all(find: Callable[[], list[psutil.Process]]) -> bool:
    """Kills what `find` returns, in rounds, as a dying process can fork. True if none is left."""
    for _ in range(_ROUNDS_MAX):
        killed = 0
        for process in find():
            with suppress(psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE:
                    process.kill()
                    killed += 1
        if not killed:
            return True
        time.sleep(0.01)
    return False
