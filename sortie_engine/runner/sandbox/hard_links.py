"""Gives a workspace its own copy of each file that it shares with something outside.

uv, pnpm and a local `git clone` make hard links into a cache. An agent that wrote to one of those
files would change the cache, and every other workspace that was made from it.
"""

import os
import shutil
import stat
from collections import defaultdict
from pathlib import Path

_CLOCK_STEP_S = 2  # Some file systems keep times no finer.


def unshare(workspace: Path, since: float) -> None:
    """Looks into the folders that have changed since then. Nothing may be running inside."""
    names: defaultdict[tuple[int, int], list[Path]] = defaultdict(list)
    for parent, _, files in os.walk(workspace):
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
