"""What a snapshot leaves out. A glob for build output must not cost any of the work."""

import os
import subprocess
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

_NEVER_KEPT = ".sortie/mcp.json"  # It may hold credentials, and each run writes its own.
_LIST_TRACKED = ("git", "-c", "core.fsmonitor=", "ls-files", "-z")


class Exclusions:
    def __init__(self, workspace: Path, globs: Sequence[str]) -> None:
        """Blocks. Raises OSError."""
        self._globs = [glob.strip("/") for glob in globs]
        self._tracked = _tracked(workspace) if globs and (workspace / ".git").exists() else set()

    def leave_out(self, entry: str) -> bool:
        """Takes a name in the archive, where the workspace lies beside the agent's sessions."""
        folder, _, name = entry.partition("/")
        path, globs = PurePosixPath(name), self._globs
        if folder != "workspace":
            return False
        if name == _NEVER_KEPT:
            return True
        if path in self._tracked:  # The next run would commit its absence.
            return False
        if ".git" in path.parts:  # A branch may be called `build`.
            globs = [glob for glob in globs if glob.startswith(".git")]
        names = (n for step in (path, *path.parents) if step.name for n in (str(step), step.name))
        return any(fnmatchcase(n, glob) for n in names for glob in globs)


def _tracked(workspace: Path) -> set[PurePosixPath]:
    """The files that git tracks, and their folders."""
    listed = subprocess.run(_LIST_TRACKED, cwd=workspace, capture_output=True).stdout
    paths = (PurePosixPath(name) for name in os.fsdecode(listed).split("\0"))
    return {step for path in paths for step in (path, *path.parents)}
