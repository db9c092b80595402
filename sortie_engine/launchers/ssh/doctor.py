"""What `sortie doctor` tries for SSH runs: whether each host is ready for the workflow."""

import asyncio
from itertools import chain
from pathlib import Path

from sortie_engine.control.ports.launcher import Finding
from sortie_engine.control.ports.store import Store
from sortie_engine.control.runners.job_spec import agent_command
from sortie_engine.launchers.ssh.connection import open_connection
from sortie_engine.launchers.ssh.needs import needs_of
from sortie_engine.launchers.ssh.target import HostFault, Target
from sortie_engine.runner.ssh.messages import SANDBOX_TRIAL_WITHIN_S, Problem, Request
from sortie_engine.workflow.model import Workflow
from sortie_engine.workflow.schema import Config


async def check_hosts(workflow: Workflow, store: Store) -> list[Finding]:
    async def findings(host: str) -> list[Finding]:
        problems = await check_host(workflow, host, store)
        failed = [
            Finding("host", "fail", f"{host}: {p.cause.rstrip('.')}. {p.fix}") for p in problems
        ]
        return failed or [
            Finding("host", "ok", f"{host} has Sortie, the agent, and room for workspaces.")
        ]

    return list(chain(*await asyncio.gather(*map(findings, workflow.config.worker.ssh_hosts))))


async def check_host(workflow: Workflow, host: str, store: Store) -> list[Problem]:
    """Finds what would keep the workflow's runs from starting on the host.

    It does what a launch does, so it may accept the host's key and install Sortie there. The
    service need not be running: whether the host reaches `server.public_url` is not tested.
    """
    config, problems = workflow.config, list[Problem]()
    target = Target.of(host, config.worker)
    service = config.server.public_url or Path("/dev/null")  # Enough to see if a tunnel is allowed.
    try:
        async with open_connection(target, store, service) as connection:
            problems += (await connection.ask(Request(needs=needs_of(config)))).problems
            for program in _programs(config):
                if fault := (await connection.ask(Request(program=program))).fault:
                    fix = "Install it there, or give its path in agent.command."
                    problems.append(Problem(f'"{program}" is {fault}', fix))
            if config.sandbox.enabled and (
                fault := (await connection.ask(Request(sandbox=True), SANDBOX_TRIAL_WITHIN_S)).fault
            ):
                problems.append(Problem("it cannot run agents safely", fault))
    except HostFault as fault:
        problems.append(Problem(fault.cause, fault.fix))
    return problems


def _programs(config: Config) -> list[str]:
    commands = (agent_command(config, name) for name in config.agents_in_use)
    return sorted({command[0] for command in commands if command})
