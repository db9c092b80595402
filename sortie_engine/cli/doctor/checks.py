"""Tries each part that a workflow depends on. None of it changes a ticket."""

import asyncio
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal

import click

from sortie_engine import assembly, kinds
from sortie_engine.child_env import MACHINE, select
from sortie_engine.cli import operator
from sortie_engine.control import repositories
from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.ports.store import Delete, Key, Put, StoreError
from sortie_engine.control.ports.tracker import TrackerError
from sortie_engine.control.runners.job_spec import agent_command, agent_settings
from sortie_engine.core.issue import state_category
from sortie_engine.operations.catalog import Rejected
from sortie_engine.operations.views import state
from sortie_engine.runner.workspace.mirror import login_variables
from sortie_engine.workflow.forge import repo_settings
from sortie_engine.workflow.model import Workflow

_TIMEOUT_S = 30


@dataclass(frozen=True, slots=True)
class Finding:
    part: str
    verdict: Literal["ok", "note", "fail"]
    text: str  # For a failure, the cause and the fix.


async def examine(workflow: Workflow, url: str | None) -> list[Finding]:
    """With `url`, the store and the agents are that service's."""
    config = workflow.config
    try:
        async with assembly.visit(workflow, scratch=bool(url)) as context:
            checks = [
                _service(workflow, url) if url else _store(context),
                _tracker(context),
                *(_repository(context, setting) for setting in repo_settings(config)),
                *(_host(context, host) for host in config.worker.ssh_hosts),
            ]
            if not (url or config.worker.ssh_hosts):
                checks += [_agent(workflow, name) for name in config.agents_in_use]
            found = chain(*await asyncio.gather(*checks))
            return [replace(finding, text=context.mask(finding.text)) for finding in found]
    except StoreError as fault:
        return [Finding("store", "fail", str(fault))]


async def _store(context: WorkflowContext) -> list[Finding]:
    for change in (Put, Delete):
        await context.runtime.store.write([change(Key("meta", "doctor"))])
    store = Finding("store", "ok", "It can be read and written.")
    return [store, _webhook(context.workflow, (await state.of_one(context))["webhooks"])]


async def _service(workflow: Workflow, url: str) -> list[Finding]:
    try:
        async with operator.over_http(url, workflow.name) as ask:
            webhooks = (await ask("overview"))["webhooks"]
    except (Rejected, click.ClickException) as fault:
        return [Finding("service", "fail", str(fault))]
    service = Finding("service", "ok", f"{url} serves this workflow, and reads its store.")
    return [service, _webhook(workflow, webhooks)]


def _webhook(workflow: Workflow, seen: operator.Json) -> Finding:
    last = seen["last_delivery_at"]
    if seen["healthy"]:
        return Finding("webhook", "ok", f"The last delivery came at {last}.")
    if not seen["has_secret"]:
        text = "There is no tracker.webhook_secret, so Sortie polls."
        is_expected = workflow.config.tracker.kind == "file"
        return Finding("webhook", "ok" if is_expected else "note", text)
    fix = "Run `sortie webhook install --url URL`, with an address that the tracker can reach."
    if last:
        text = f"A sweep found work that no delivery announced. The last came at {last}. {fix}"
        return Finding("webhook", "fail", text)
    return Finding(
        "webhook", "note", f"No delivery has come yet; until one does, Sortie polls. {fix}"
    )


async def _tracker(context: WorkflowContext) -> list[Finding]:
    settings = context.workflow.config.tracker
    try:
        if problems := await context.tracker.verify():
            return [Finding("tracker", "fail", problem) for problem in problems]
        issues = await context.tracker.active_issues()
    except TrackerError as fault:
        fix = "Check tracker.endpoint, tracker.project and tracker.api_key."
        return [Finding("tracker", "fail", f"{fault.message.rstrip('.')}. {fix}")]
    active = sum(state_category(issue, settings) == "active" for issue in issues)
    name = f"{settings.kind} {settings.project}".strip()
    return [Finding("tracker", "ok", f"{name} answers. Issues in an active state: {active}.")]


async def _repository(context: WorkflowContext, setting: str | bool) -> list[Finding]:
    url = repositories.repository(context, setting).url
    try:
        login = login_variables(url, await repositories.git_login(context, setting))
    except TrackerError as fault:
        return [Finding("code", "fail", fault.message)]
    if not login and context.workflow.config.worker.ssh_hosts:
        return [
            Finding("code", "note", f"{url} needs each host's own git login; it was not tried.")
        ]
    argv = ("git", "ls-remote", "--", url, "HEAD")
    worked, said = await _try(argv, login | {"GIT_TERMINAL_PROMPT": "0"})
    if worked:
        return [Finding("code", "ok", f"{url} can be fetched.")]
    fix = "Check workspace.repo, and that the token or your git login may read it."
    return [Finding("code", "fail", f"{url}: {said} {fix}")]


async def _host(context: WorkflowContext, host: str) -> list[Finding]:
    from sortie_engine.launchers.ssh.check import check_host  # asyncssh is slow to import.

    problems = await check_host(context.workflow, host, context.runtime.store)
    failed = [Finding("host", "fail", f"{host}: {p.cause.rstrip('.')}. {p.fix}") for p in problems]
    return failed or [Finding("host", "ok", f"{host} has Sortie and the agent.")]


async def _agent(workflow: Workflow, name: str) -> list[Finding]:
    config, kind = workflow.config, kinds.find("agents", name)
    environ = workflow.credentials.environ
    if not (command := agent_command(config, name)):
        return [Finding("agent", "ok", f"{name} is built in.")]
    if not shutil.which(command[0]):
        text = f'"{command[0]}" is not on the PATH. Install it, or give its path in agent.command.'
        return [Finding("agent", "fail", text)]
    # A program that the operator chose may take no such flag.
    worked, said = await _try((*command, "--version"), {}) if kind.command else (True, command[0])
    if not worked:
        return [Finding("agent", "fail", f"{command[0]} does not start: {said} Install it again.")]
    rules = [rule for agent, rule in config.routes if agent == name]
    obstacles = {kind.obstacle(agent_settings(config, name, rule)) for rule in rules} - {""}
    login = ", ".join(select(environ, kind.login_variables(environ)))
    found = f"{name}: {said}. " + (f"It gets {login}." if login else "It must have a saved login.")
    return [Finding("agent", "fail", text) for text in obstacles] or [Finding("agent", "ok", found)]


async def _try(argv: Sequence[str], variables: Mapping[str, str]) -> tuple[bool, str]:
    """Whether the program succeeded, and the end of what it said."""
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
    return done.returncode == 0, said.decode(errors="replace").strip()[-300:]
