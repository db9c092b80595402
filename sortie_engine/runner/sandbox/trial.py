"""Tries whether this machine can make a sandbox. As a program, it fails with the cause and fix."""

import asyncio
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from sortie_engine.protocol import SandboxJob
from sortie_engine.runner.clock import AwakeClock
from sortie_engine.runner.failure import RunFailed
from sortie_engine.runner.journal import Journal
from sortie_engine.runner.process.children import Processes
from sortie_engine.runner.sandbox.running import Sandbox


async def _try() -> str | None:
    with TemporaryDirectory() as root:
        (workspace := Path(root, "workspace").resolve()).mkdir()
        clock = AwakeClock()
        sandbox = Sandbox(SandboxJob(), workspace, Processes("trial", clock), Journal(clock), clock)
        try:
            await sandbox.hand_over()
        except (RunFailed, OSError) as fault:
            return f"{str(fault)[0].upper()}{str(fault)[1:]}."
        finally:
            await sandbox.close()
    return None


if __name__ == "__main__":
    sys.exit(asyncio.run(_try()))
