"""Runs git without the hooks and monitors that a repository's configuration may name."""

from collections.abc import Mapping
from pathlib import Path

from sortie_engine.runner.failure import RunFailed
from sortie_engine.runner.process.children import Processes

GIT = ("git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null")
_TIMEOUT_MS = 30 * 60_000


class Git:
    def __init__(self, processes: Processes, env: Mapping[str, str]) -> None:
        self._processes, self._env = processes, {**env, "GIT_TERMINAL_PROMPT": "0"}

    async def run(self, folder: Path, *arguments: str, env: Mapping[str, str] | None = None) -> str:
        """Runs a command that must succeed, and returns its output. Raises RunFailed."""
        done = await self._processes.run(
            (*GIT, *arguments), folder, {**self._env, **(env or {})}, _TIMEOUT_MS
        )
        if done.exit_code != 0:
            raise RunFailed(
                "git_failed",
                f"git {arguments[0]}: {done.text[-1500:].strip() or 'it ran out of time'}",
            )
        return done.text.strip()

    async def ask(self, folder: Path, *arguments: str) -> str | None:
        """Runs a command whose failure is an answer. Returns its output, or None if it fails."""
        done = await self._processes.run(
            (*GIT, *arguments), folder, self._env, _TIMEOUT_MS, first_bytes=65536
        )
        return done.text.strip() if done.exit_code == 0 else None
