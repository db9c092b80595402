"""A key that one of the user's commands prints, such as Claude Code's `apiKeyHelper`."""

import asyncio
import secrets
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path

from sortie_engine.runner.sandbox.needs import Key

_KEPT_S, _TIMEOUT_S = 300, 30


class KeyCommand:
    """It runs outside the sandbox, in the user's home, where it meets none of the agent's files."""

    def __init__(self, argv: tuple[str, ...], env: Mapping[str, str], home: Path) -> None:
        self._argv, self._env, self._home = argv, env, home
        self._printed, self._kept_until, self._running = "", 0.0, asyncio.Lock()

    def key(self, endpoints: tuple[str, ...]) -> Key:
        stand_in = f"stand_in_{secrets.token_hex(16)}"
        return Key(stand_in, tuple(filter(None, endpoints)), self._present, stand_in)

    async def _present(self) -> str:
        async with self._running:
            if time.time() >= self._kept_until:
                self._printed = await asyncio.to_thread(self._run)
                self._kept_until = time.time() + _KEPT_S
        return self._printed

    def _run(self) -> str:
        """Raises OSError. The agent sees its text, so that has nothing of the command's output."""
        try:
            done = subprocess.run(
                self._argv,
                cwd=self._home,
                env=self._env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT_S,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise OSError(f"the command for the key took over {_TIMEOUT_S} seconds") from None
        words = done.stdout.decode(errors="replace").split()
        if done.returncode or len(words) != 1:
            raise OSError(f"the command for the key printed none, and ended with {done.returncode}")
        return words[0]
