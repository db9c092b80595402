"""The files under `.sortie/`, by which runner and agent talk."""

from pathlib import Path

from sortie_engine.runner.confined import Confined


class ControlFiles:
    """Each method raises OSError."""

    def __init__(self, workspace: Path) -> None:
        self.path, self._files = workspace / ".sortie", Confined(workspace)

    def read(self, name: str, max_bytes: int) -> bytes:
        """The start of the file, or nothing if it is absent."""
        return self._files.read(f".sortie/{name}", max_bytes)

    def write(self, name: str, text: str) -> Path:
        return self._files.write(f".sortie/{name}", text.encode())

    def delete(self, *names: str) -> None:
        for name in names:
            self._files.delete(f".sortie/{name}")
