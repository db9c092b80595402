"""Runs one of the project's checks in the sandbox, for `workspace.verify` and for self-review."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sortie_engine.protocol import CommandResult
from sortie_engine.runner.clock import AwakeClock
from sortie_engine.runner.failure import valid_text
from sortie_engine.runner.sandbox.boundary import Boundary
from sortie_engine.secret_values import KnownSecrets

_OUTPUT_MAX_BYTES = 64 * 1024


@dataclass(frozen=True, slots=True)
class Checks:
    boundary: Boundary
    workspace: Path
    env: Mapping[str, str]  # They run the agent's code, so they get its variables, less its login.
    clock: AwakeClock
    secrets: KnownSecrets

    async def run(self, command: str, timeout_ms: int, *, is_script: bool = False) -> CommandResult:
        """A script fails with the first of its lines that does."""
        argv, began = ("/bin/sh", "-ec" if is_script else "-c", command), self.clock.now_ms()
        done = await self.boundary.inside.run(
            argv, self.workspace, self.env, timeout_ms, tail_bytes=_OUTPUT_MAX_BYTES
        )
        output = self.secrets.mask(valid_text(done.text))
        return CommandResult(command, done.exit_code, output, round(self.clock.now_ms() - began))
