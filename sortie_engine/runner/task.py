"""`python -m sortie_engine.runner.task`: the runner in an ECS task. It serves one job."""

import asyncio
import ctypes
import os
import secrets
import sys

from sortie_engine import child_env
from sortie_engine.protocol import URL_VARIABLE, Claim, Launch, decode
from sortie_engine.runner import job
from sortie_engine.runner.process import descendants
from sortie_engine.runner.service.client import Refused, ServiceClient
from sortie_engine.runner.tools import load_sdk
from sortie_engine.runner.workspace.snapshots import Snapshots
from sortie_engine.task_protocol import TASK_TOKEN_VARIABLE, Standby

_PR_SET_DUMPABLE = 4
_POLL_S = 1
_UNREACHABLE_MAX_S = 300  # A task whose service is gone must not be billed for ever.
_TASK_ROLE = ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_REGION", "AWS_DEFAULT_REGION")


def _hide_memory() -> bool:
    """Closes this process's memory and environment to the agent, which runs as the same user.

    The container's init process still shows the task's token. That is of no use to anyone else,
    since the service ties it to the `Claim` that came first, and only this memory holds that.
    """
    return sys.platform != "linux" or not ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


async def _await_run(url: str, token: str) -> Launch:
    client, claim = ServiceClient(url, token), Claim(secrets.token_hex(8))
    while True:
        async with asyncio.timeout(_UNREACHABLE_MAX_S):
            standby = decode(Standby, await client.call("standby", claim))
        if standby.run_id:
            return Launch(standby.run_id, url, standby.token)
        await asyncio.sleep(_POLL_S)


async def _main() -> str | None:
    """Returns what went wrong, if anything, as the process's exit message."""
    if not _hide_memory():
        return "The runner cannot hide its memory from the agent. Allow prctl in the container."
    descendants.adopt_orphans()
    load_sdk()  # Now, so that a spare task has it loaded before its run comes.
    try:
        launch = await _await_run(os.environ[URL_VARIABLE], os.environ.pop(TASK_TOKEN_VARIABLE))
    except Refused as refusal:
        return str(refusal)
    except TimeoutError:
        return "The service cannot be reached from this task's subnet."
    undelivered = await job.serve(launch, Snapshots, child_env.select(os.environ, _TASK_ROLE))
    return "The service could not be given the run's report." if undelivered else None


if __name__ == "__main__":
    sys.exit(asyncio.run(_main()))
