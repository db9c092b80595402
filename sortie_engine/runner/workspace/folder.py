"""The folder that an issue's runs work in, held under a lock."""

import fcntl
import hashlib
import os
import re
import shutil
import stat
import tempfile
from pathlib import Path

from sortie_engine.protocol import Job
from sortie_engine.runner.failure import RunFailed

_LOCKS = ".sortie-locks"
_NAME_MAX_CHARS = 200
_UNFINISHED = "\nunfinished"


class Workspace:
    """The lock file names the folder's owner, so that two issues or workflows never share one."""

    def __init__(self, job: Job) -> None:
        """Locks the folder. Raises RunFailed and OSError, BlockingIOError if it is in use."""
        root = Path(job.workspace_root or Path(tempfile.gettempdir(), "sortie_workspaces"))
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not job.workspace_root and root.lstat().st_uid != os.getuid():
            raise RunFailed("agent_misconfigured", f"{root} is another user's. Set workspace.root")
        root = root.resolve()
        (root / _LOCKS).mkdir(exist_ok=True)
        name = re.sub(r"[^A-Za-z0-9._-]", "_", job.identifier)[:_NAME_MAX_CHARS]
        if name in ("", ".", "..") or name.startswith(".sortie-"):
            raise RunFailed("invalid_workspace", f'"{job.identifier}" cannot name a folder')
        self._owner = job.owner
        for candidate in (name, f"{name}-{hashlib.sha256(job.owner.encode()).hexdigest()[:12]}"):
            self.path, self._lock_path = root / candidate, root / _LOCKS / candidate
            if self._take_lock():
                break
        else:
            raise RunFailed("workspace_error", f"{self.path} belongs to another issue")
        if self.path.is_symlink() or (self.path.exists() and not self.path.is_dir()):
            raise RunFailed("invalid_workspace", f"{self.path} is not a folder. Remove it")

    def _take_lock(self) -> bool:
        """False if the name is another owner's. The lock lasts until this process exits."""
        self._lock = os.open(self._lock_path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if self._noted().removesuffix(_UNFINISHED) in ("", self._owner):
                os.close(self._lock)
                raise
        else:
            if not self._noted():
                self._note(self._owner)
            if self._noted().removesuffix(_UNFINISHED) == self._owner:
                return True
        os.close(self._lock)
        return False

    def _noted(self) -> str:
        return os.pread(self._lock, 4096, 0).decode(errors="replace")

    def _note(self, text: str) -> None:
        os.ftruncate(self._lock, os.pwrite(self._lock, text.encode(), 0))

    def create(self) -> bool:
        """Makes the folder, and returns whether it is new. A half set-up one is made anew."""
        if self.path.exists() and not self._noted().endswith(_UNFINISHED):
            return False
        self._note(self._owner + _UNFINISHED)
        self.delete()
        self.path.mkdir()
        return True

    def mark_ready(self) -> None:
        """Records that the set-up is complete, so that later runs keep the folder."""
        self._note(self._owner)

    def delete(self) -> None:
        try:
            shutil.rmtree(self.path)
        except FileNotFoundError:
            pass
        except PermissionError:  # Build tools leave read-only folders.
            self.path.chmod(stat.S_IRWXU)
            for parent, folders, _ in os.walk(self.path):
                for folder in (Path(parent, name) for name in folders):
                    if not folder.is_symlink():
                        folder.chmod(stat.S_IRWXU)
            shutil.rmtree(self.path)

    def release(self, *, forget: bool = False) -> None:
        """Unlocks the folder. With `forget`, its name is free for another issue."""
        if forget:
            self._lock_path.unlink(missing_ok=True)
        os.close(self._lock)
