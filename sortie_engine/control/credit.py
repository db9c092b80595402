"""Who gets the credit for an issue's work on the forge: Sortie's account, and whoever asked."""

from contextlib import suppress

from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.ports.tracker import TrackerError
from sortie_engine.core.issue import same
from sortie_engine.core.record import Record
from sortie_engine.protocol import Credit


async def requester_on_forge(context: WorkflowContext, record: Record) -> str:
    """Their login, if they are a member and the tracker is the forge too. Raises TrackerError."""
    workflow, person = context.workflow, record.requester
    if (
        not person
        or not workflow.forge
        or workflow.forge.tracker.kind != workflow.config.tracker.kind
    ):
        return ""
    own = context.accounts and context.accounts.forge
    if own and same(own.login, person.login):
        return ""
    return person.login if await context.members.access(person) == "write" else ""


async def for_commits(context: WorkflowContext, record: Record) -> Credit | None:
    """None if the forge cannot say. The commits are then pushed as they are."""
    account = context.accounts and context.accounts.forge
    with suppress(TrackerError):
        if account and (author := await _identity(context, account.login)):
            co_author = await _identity(context, await requester_on_forge(context, record))
            return Credit(*author, "{} <{}>".format(*co_author) if co_author else "")
    return None


async def _identity(context: WorkflowContext, login: str) -> tuple[str, str] | None:
    if login and context.forge and login not in context.commit_identities:
        context.commit_identities[login] = await context.forge.commit_identity(login)
    return context.commit_identities.get(login)
