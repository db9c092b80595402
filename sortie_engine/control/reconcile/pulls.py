"""Reads pull requests, and finds the repository that a setting means."""

import asyncio
import re
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.ports.forge import Forge
from sortie_engine.control.ports.tracker import TrackerError
from sortie_engine.control.queue.tasks import Task
from sortie_engine.core.events import PullRead, RereadPull, Unreadable
from sortie_engine.core.issue import Actor, among
from sortie_engine.core.pulls.model import Check, PullFacts, Reviews
from sortie_engine.core.pulls.watch import Feedback, Watch
from sortie_engine.protocol import GitLogin
from sortie_engine.workflow.forge import repo_settings

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_LOG_MAX_CHARS = 50_000


class Repository(NamedTuple):
    url: str
    name: str  # On the workflow's forge; empty if it is elsewhere.


def repository(context: WorkflowContext, setting: str | bool) -> Repository:
    """`true` is the forge's own project, and `owner/name` another one there."""
    forge, config = context.forge, context.workflow.forge
    if not forge or not config:
        return Repository(str(setting), "")
    written = config.tracker.project if setting is True else str(setting)
    if setting is True or re.fullmatch(r"\w[\w.-]*(/[\w.-]+)+", written):
        return Repository(forge.clone_url(written), written)
    return Repository(written, forge.locate(written) or "")


async def git_login(context: WorkflowContext, setting: str | bool) -> GitLogin:
    repo = repository(context, setting)
    if context.forge and repo.name and repo.url.startswith(("http://", "https://")):
        return GitLogin(*await context.forge.git_login(repo.name))
    return GitLogin()


def configured(context: WorkflowContext) -> tuple[str, ...]:
    """The only repositories whose pull requests are watched."""
    own = context.workflow.forge.tracker.project if context.workflow.forge else ""
    named = (
        repository(context, setting).name for setting in repo_settings(context.workflow.config)
    )
    return tuple(sorted({own, *named} - {""}))


async def route_topic(context: WorkflowContext, task: Task) -> None:
    async with context.marked(task):
        for issue_id in await context.tables.watchers_of(task.issue_id).names():
            await context.apply(issue_id, RereadPull())


async def read_pull(context: WorkflowContext, task: Task) -> None:
    watch = (await context.tables.record(task.issue_id)).watch
    if not watch or watch.read_at is None or watch.read_at > context.clock():
        return
    event = PullRead(watch.repo, watch.number, watch.epoch)
    try:
        if context.forge and among(watch.repo, configured(context)):
            event = replace(event, facts=await facts(context, context.forge, watch))
    except TrackerError as fault:
        event = replace(event, failure=Unreadable(context.mask(str(fault)), fault.retry_at))
    await context.apply(task.issue_id, event)


async def facts(context: WorkflowContext, forge: Forge, watch: Watch) -> PullFacts | None:
    repo, number, reactions = watch.repo, watch.number, context.workflow.config.reactions
    enabled = dict(reactions.enabled()).keys()

    async def checks(sha: str) -> tuple[Check, ...]:
        is_wanted = sha and enabled & {"ci_failure", "auto_merge"}
        return await forge.checks(repo, sha) if is_wanted else ()

    async def reviews() -> Reviews:
        is_wanted = enabled & {"review_comments", "bot_review", "auto_merge", "label_commands"}
        return await forge.reviews(repo, number) if is_wanted else Reviews()

    # The head has seldom moved, so its checks are read beside the pull request.
    pull, checked, reviewed = await asyncio.gather(
        forge.pull(repo, number), checks(watch.head_sha), reviews()
    )
    if pull is None:
        return None
    if pull.head_sha != watch.head_sha:
        checked = await checks(pull.head_sha)
    commands = reactions.label_commands.review_label, reactions.label_commands.fix_label
    is_labelled = any(among(name, commands) for name in pull.labels)
    is_commanded = is_labelled and "label_commands" in enabled
    labelings = await forge.labelings(repo, number) if is_commanded else []
    actors: list[Actor] = [
        *(verdict.reviewer for verdict in reviewed.verdicts),
        *(remark.author for remark in reviewed.remarks),
        *(change.actor for change in labelings if change.actor),
    ]
    known = await context.members_of(repo).looked_up(actors)
    reviewed = Reviews(
        tuple(replace(verdict, reviewer=known[verdict.reviewer]) for verdict in reviewed.verdicts),
        tuple(replace(remark, author=known[remark.author]) for remark in reviewed.remarks),
    )
    return PullFacts(
        pull,
        checked,
        reviewed,
        tuple(replace(c, actor=c.actor and known[c.actor]) for c in labelings),
    )


async def with_log(context: WorkflowContext, watch: Watch | None, item: Feedback) -> Feedback:
    lines = context.workflow.config.reactions.ci_failure.max_log_lines
    if item.check and lines and context.forge and watch:
        with suppress(TrackerError):  # The agent can still run the check itself.
            log = _ESCAPES.sub("", await context.forge.log(watch.repo, item.check))
            tail = context.mask("\n".join(log.splitlines()[-lines:]))[-_LOG_MAX_CHARS:]
            return replace(item, subject=item.subject | {"log_excerpt": tail})
    return item
