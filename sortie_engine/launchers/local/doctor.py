"""What `sortie doctor` tries for local runs: whether each agent program starts on this machine."""

import asyncio
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from itertools import chain

from sortie_engine import kinds
from sortie_engine.child_env import MACHINE, select
from sortie_engine.control.ports.launcher import Finding
from sortie_engine.control.runners.job_spec import agent_command, agent_settings, sandbox_job
from sortie_engine.protocol import encode
from sortie_engine.runner.sandbox import TRIAL_COMMAND
from sortie_engine.workflow.model import Workflow

_TIMEOUT_S = 30


async def check_agents(workflow: Workflow) -> list[Finding]:
    checks = (_check_agent(workflow, name) for name in workflow.config.agents_in_use)
    return list(chain(*await asyncio.gather(*checks, _check_sandbox(workflow))))


async def _check_sandbox(workflow: Workflow) -> list[Finding]:
    if not workflow.config.sandbox.enabled:
        return [Finding("sandbox", "note", "It is off, so an agent can take all that you can.")]
    commands = (agent_command(workflow.config, name) for name in workflow.config.agents_in_use)
    job = encode(sandbox_job(workflow, [workflow])).decode()
    argv = *TRIAL_COMMAND, job, *(command[0] for command in commands if command)
    worked, said = await try_program(argv, select(os.environ, ["PYTHONPATH"]))
    if not worked:
        return [Finding("sandbox", "fail", said)]
    return [Finding("sandbox", "ok", "It starts, and reaches no file or port outside.")]


async def _check_agent(workflow: Workflow, name: str) -> list[Finding]:
    config, kind = workflow.config, kinds.find("agents", name)
    environ = workflow.credentials.environ
    if not (command := agent_command(config, name)):
        return [Finding("agent", "ok", f"{name} is built in.")]
    if not shutil.which(command[0]):
        text = f'"{command[0]}" is not on the PATH. Install it, or give its path in agent.command.'
        return [Finding("agent", "fail", text)]
    # A program that the operator chose may take no such flag.
    worked, said = (
        await try_program((*command, "--version"), {}) if kind.command else (True, command[0])
    )
    if not worked:
        return [Finding("agent", "fail", f"{command[0]} does not start: {said} Install it again.")]
    rules = [rule for agent, rule in config.routes if agent == name and not config.sandbox.enabled]
    obstacles = {kind.obstacle(agent_settings(config, name, rule)) for rule in rules} - {""}
    login = ", ".join(select(environ, kind.login_variables(environ)))
    found = f"{name}: {said}. " + (f"It gets {login}." if login else "It must have a saved login.")
    return [Finding("agent", "fail", text) for text in obstacles] or [Finding("agent", "ok", found)]


async def try_program(argv: Sequence[str], variables: Mapping[str, str]) -> tuple[bool, str]:
    """Runs a program with the variables that a local runner has, and the given ones.

    Returns whether it succeeded, and the end of what it said.
    """
    try:
        done = await asyncio.to_thread(
            subprocess.run,
            argv,
            env=select(os.environ, MACHINE) | dict(variables),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as fault:
        return False, f"{fault}."
    said = done.stderr or done.stdout if done.returncode else done.stdout.partition(b"\n")[0]
    return done.returncode == 0, said.decode(errors="replace").strip()[-1000:]
