"""Answers a member who addresses Sortie on a pull request that it does not follow."""

from sortie_engine.control import repositories
from sortie_engine.control.commit import apply
from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.ports.forge import Forge
from sortie_engine.control.ports.tracker import TrackerError
from sortie_engine.control.reconcile import accounts
from sortie_engine.core.comments.meaning import meaning_of
from sortie_engine.core.events import RereadPull
from sortie_engine.core.pulls.watch import topics
from sortie_engine.core.times import Millis
from sortie_engine.logs import log

_ANSWER = (
    "I work only on the pull requests that I have opened, and only while their tickets are in "
    "review. To give me work, write `/sortie` and what you need on a ticket."
)


async def look(context: WorkflowContext, since: Millis) -> None:
    """For the sweep, which finds what no webhook has announced."""
    if not since or not context.workflow.config.pull_request or not (forge := context.forge):
        return
    for repo in repositories.configured(context) if hasattr(forge, "changed_pulls") else ():
        try:
            for number, changed_at in await forge.changed_pulls(repo, since):
                if context.pulls_heard.get((repo, number)) != changed_at:
                    await _answer(context, forge, repo, number)
                    context.pulls_heard[repo, number] = changed_at
        except TrackerError as fault:  # The tracker's sweep must not depend on the forge.
            log("warn", "pull requests not listed", repo=repo, error=context.mask(str(fault)))


async def on_comment(context: WorkflowContext, topic: str) -> None:
    """For a delivery about a comment. If this fails, the sweep tries again."""
    repo, _, number = topic.partition(":pull:")
    named = [name for name in repositories.configured(context) if name.lower() == repo]
    if named and number.isdecimal() and context.workflow.config.pull_request and context.forge:
        try:
            await _answer(context, context.forge, named[0], int(number))
        except TrackerError as fault:
            log("warn", "pull request not answered", repo=repo, error=context.mask(str(fault)))


async def _answer(context: WorkflowContext, forge: Forge, repo: str, number: int) -> None:
    await accounts.load(context)
    listener, (topic,) = accounts.listener(context), topics(repo, (number,), (), ())
    workflows = context.runtime.contexts.values()
    for issue_id in await context.tables.watchers_of(topic).names():
        if (await context.tables.record(issue_id)).pull.closed:  # No sweep reads that one.
            await apply(context, issue_id, RereadPull())
    if not listener or any([await each.tables.watchers_of(topic).names() for each in workflows]):
        return
    askers = [
        remark.author
        for remark in (await forge.reviews(repo, number)).remarks
        if remark.at >= listener.since
        and not (remark.is_own or remark.author.is_bot)
        and meaning_of(remark.body, listener.forge_handles).is_addressed
    ]
    known = await context.members_of(repo).looked_up(askers)
    if any(actor.access == "write" for actor in known.values()):
        # The marker makes it once for the pull request, whichever workflow or instance hears it.
        await forge.comment(repo, number, _ANSWER, context.runtime.signer.marker(topic))
