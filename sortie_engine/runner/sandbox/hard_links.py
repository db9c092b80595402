"""Gives a workspace its own copy of each file that it shares with something outside.

uv, pnpm and a local `git clone` make hard links into a cache. An agent that wrote to one of those
files would change the cache, and every other workspace that was made from it.
"""

import os
import shutil
import stat
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from sortie_engine.runner.confined import walk_all

_CLOCK_STEP_S = 2  # Some file systems keep times no finer.


class SharedFiles:
    """`mark` says when they were last looked for. It is set aside while a script may add more."""

    def __init__(self, workspace: Path, mark: Path) -> None:
        self._workspace, self._mark, self._suspended = workspace, mark, mark.with_suffix(".before")
        self.may_exist = True

    def expect_more(self) -> None:
        with suppress(FileNotFoundError):
            self._mark.replace(self._suspended)
        self.may_exist = True

    def copy_all(self) -> None:
        if not self._mark.exists():
            began = time.time()
            _unshare(
                self._workspace, self._suspended.stat().st_mtime if self._suspended.exists() else 0
            )
            self._mark.touch()
            os.utime(self._mark, (began, began))
        self.may_exist = False


def _unshare(workspace: Path, since: float) -> None:
    """Looks into the folders that have changed since then. Nothing may be running inside."""
    names: defaultdict[tuple[int, int], list[Path]] = defaultdict(list)
    for parent, _, files in walk_all(workspace):
        if os.lstat(parent).st_ctime >= since - _CLOCK_STEP_S:
            for path in (os.path.join(parent, name) for name in files):  # noqa: PTH118 (faster)
                found = os.lstat(path)
                if found.st_nlink > 1 and stat.S_ISREG(found.st_mode):
                    names[found.st_ino, found.st_nlink].append(Path(path))
    for (_, count), paths in names.items():
        for shared in paths if len(paths) < count else ():
            _copy_in_place(shared)


def _copy_in_place(path: Path) -> None:
    mode, draft = path.parent.stat().st_mode, path.with_name(".sortie-copy")
    path.parent.chmod(mode | stat.S_IWUSR)
    draft.unlink(missing_ok=True)
    shutil.copy2(path, draft)
    draft.replace(path)
    path.parent.chmod(mode)
