"""The files in which a program keeps its sessions."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from errno import EFBIG
from itertools import islice
from pathlib import Path, PurePosixPath

from sortie_engine.runner.agents.port import AgentContext
from sortie_engine.runner.confined import Confined

_FILES_MAX, _FILE_MAX_BYTES = 10_000, 2**29
_PLAIN_ID = re.compile(r"[\w-]+")


class SessionFiles:
    """A folder in which the agent may have planted links and pipes. Names are relative to it."""

    def __init__(self, root: Path, inner: str = "") -> None:
        """Only the way to `root` is trusted."""
        self._files, self._inner = Confined(Path(os.path.realpath(root))), PurePosixPath(inner)

    def find(self, pattern: str) -> Iterator[str]:
        """The regular files that match, and to which no link leads."""
        folder = self._files.root / self._inner
        for path in islice(folder.glob(pattern), _FILES_MAX):
            name = str(path.relative_to(folder))
            if self.has(name):
                yield name

    def has(self, name: str) -> bool:
        with suppress(OSError), self._files.open(self._inner / name):
            return True
        return False

    def read(self, name: str, max_bytes: int) -> bytes:
        """The start of the file, or nothing if it cannot be read."""
        with suppress(OSError):
            return self._files.read(self._inner / name, max_bytes)
        return b""

    def write(self, name: str, content: bytes) -> None:
        """Raises OSError."""
        self._files.root.mkdir(parents=True, exist_ok=True)
        self._files.write(self._inner / name, content)

    def copy(self, name: str, target: "SessionFiles", new_name: str = "") -> None:
        """Raises OSError."""
        content = self._files.read(self._inner / name, _FILE_MAX_BYTES + 1)
        if len(content) > _FILE_MAX_BYTES:
            raise OSError(EFBIG, f"{name} is over {_FILE_MAX_BYTES // 2**20} MB")
        target.write(new_name or name, content)

    def copy_all(self, pattern: str, target: "SessionFiles") -> None:
        """Raises OSError."""
        for name in self.find(pattern):
            self.copy(name, target)


class Sessions:
    """Where a program keeps its sessions: `inner`, in a folder that `variable` can move."""

    def __init__(self, context: AgentContext, variable: str, default: str, inner: str) -> None:
        self._journal, home = context.journal, context.env.get("HOME") or Path.home()
        self._private = context.boundary.agents_home
        self._default, self._inner = default, inner
        self.users = SessionFiles(Path(context.env.get(variable) or Path(home, default), inner))
        """Those that the program keeps outside a sandbox."""

    @property
    def agents(self) -> SessionFiles:
        """Those that the program of this run sees."""
        home = self._private()
        return SessionFiles(home, str(Path(self._default, self._inner))) if home else self.users

    def bring_in(self, session: str, copy: Callable[[], None]) -> None:
        """Lets `copy` fetch a session that began without a sandbox, if this run has one.

        The id is what an agent's program once said, and could name a session of another project.
        So `copy` must take only a session of this workspace.
        """
        if self._private() and _PLAIN_ID.fullmatch(session):
            try:
                copy()
            except OSError as fault:  # The session is then found to be lost, and a new one starts.
                self._journal.note("warn", "earlier session not copied", error=str(fault))

    def copy_missing(self, pattern: str) -> None:
        """What the agent has already is newer than the user's. Raises OSError."""
        for name in self.users.find(pattern):
            if not self.agents.has(name):
                self.users.copy(name, self.agents)
