"""How a job differs when it goes to an SSH host."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from sortie_engine.child_env import MACHINE, select
from sortie_engine.protocol import HOST_VARIABLE, Job, Script
from sortie_engine.workflow.model import Workflow
from sortie_engine.workflow.schema import Config


def for_host(job: Job, host: str, workflow: Workflow) -> Job:
    """The job without the variables, paths and programs that belong to the service's machine."""
    config, worker = workflow.config, workflow.config.worker

    def sent(env: Mapping[str, str], listed: Iterable[str]) -> dict[str, str]:
        """A hook that says `$HOME` or `$PATH` means the host's."""
        ours = select(env, MACHINE).keys() - select(env, listed).keys()
        kept_back = ours | select(env, worker.ssh_disallow_pass_env).keys()
        return {name: value for name, value in env.items() if name not in kept_back}

    hooks = {
        name: Script(hook.text, sent(hook.env, config.hooks.pass_env))
        for name, hook in job.hooks.items()
    }
    job = replace(job, env=job.env | {HOST_VARIABLE: host}, hooks=hooks)
    if job.sandbox:
        job = replace(job, sandbox=replace(job.sandbox, own_files=()))
    if not (agent := job.agent):
        return job
    env = agent.env | workflow.credentials.granted(worker.ssh_pass_env)
    agent = replace(
        agent,
        env=sent(env, [*config.agent.pass_env, *worker.ssh_pass_env]),
        login=sent(agent.login, ()),
        # The others are programs on the service's machine.
        mcp_servers={name: s for name, s in agent.mcp_servers.items() if "command" not in s},
    )
    return replace(job, agent=agent, workspace_root=root_on_host(config))


def root_on_host(config: Config) -> str:
    """A runner on a host starts in the home folder."""
    return re.sub(r"^~(?=/|$)", ".", config.workspace.root)
