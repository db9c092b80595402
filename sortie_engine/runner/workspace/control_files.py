"""The files under `.sortie/`. The agent can replace any of them, so no link is followed."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class ControlFiles:
    """Reads and writes the files by which runner and agent talk. Each method raises OSError."""

    def __init__(self, workspace: Path) -> None:
        self.path = workspace / ".sortie"

    @contextmanager
    def _folder(self) -> Iterator[int]:
        workspace = os.open(self.path.parent, _FOLDER)
        try:
            with suppress(FileExistsError):
                os.mkdir(self.path.name, 0o700, dir_fd=workspace)
            folder = os.open(self.path.name, _FOLDER, dir_fd=workspace)
        finally:
            os.close(workspace)
        try:
            yield folder
        finally:
            os.close(folder)

    def read(self, name: str, max_bytes: int) -> bytes:
        """The start of the file, or nothing if it is absent."""
        with self._folder() as folder, suppress(FileNotFoundError):
            file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            try:
                if not stat.S_ISREG(os.fstat(file).st_mode):
                    raise OSError(f"{name} is not a regular file")
                return os.read(file, max_bytes)
            finally:
                os.close(file)
        return b""

    def write(self, name: str, text: str) -> Path:
        with self._folder() as folder:
            fresh = f".{name}.{secrets.token_hex(4)}"
            descriptor = os.open(fresh, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            with os.fdopen(descriptor, "w", encoding="utf-8") as file:
                file.write(text)
            os.rename(fresh, name, src_dir_fd=folder, dst_dir_fd=folder)
        return self.path / name

    def delete(self, *names: str) -> None:
        with self._folder() as folder:
            for name in names:
                with suppress(FileNotFoundError, IsADirectoryError):
                    os.unlink(name, dir_fd=folder)
