"""`trial [JOB [PROGRAM]...]`: tries a sandbox on this machine, and fails with the cause and fix."""

import asyncio
import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from sortie_engine import child_env
from sortie_engine.protocol import SandboxJob, decode
from sortie_engine.runner.clock import AwakeClock
from sortie_engine.runner.failure import RunFailed
from sortie_engine.runner.journal import Journal
from sortie_engine.runner.process.children import Processes
from sortie_engine.runner.sandbox.needs import Needs
from sortie_engine.runner.sandbox.running import Sandbox

_WITHIN_MS = 30_000


async def _try(job: SandboxJob, programs: list[str]) -> str | None:
    with TemporaryDirectory() as root:
        (workspace := Path(root, "workspace").resolve()).mkdir()
        clock, env = AwakeClock(), child_env.select(os.environ, child_env.MACHINE)
        sandbox = Sandbox(job, workspace, Processes("trial", clock), Journal(clock), clock)
        try:
            sandbox.admit(Needs(), [[program] for program in programs])
            await sandbox.hand_over()
            for program in filter(shutil.which, programs):
                look = "/bin/sh", "-c", 'test -x "$(command -v "$0")"', program
                if (await sandbox.inside.run(look, workspace, env, _WITHIN_MS)).exit_code != 0:
                    return f"{program} is not visible inside. Add its folder to sandbox.read."
        except (RunFailed, OSError) as fault:
            return f"{str(fault)[0].upper()}{str(fault)[1:]}."
        finally:
            await sandbox.close()
    return None


if __name__ == "__main__":
    sys.exit(asyncio.run(_try(decode(SandboxJob, "".join(sys.argv[1:2]) or "{}"), sys.argv[2:])))
