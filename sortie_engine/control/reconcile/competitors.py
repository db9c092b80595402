"""Keeps two workflows on one project from running the same issue.

If both would take an issue, the workflow that was named first on the command line runs it.
"""

from weakref import WeakKeyDictionary

from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.ports.tracker import (
    Identity,
    TrackerError,
    canonical_url,
    default_identity,
)
from sortie_engine.core.issue import Issue, state_category
from sortie_engine.core.record import Held

# Worked out once, because it is needed on every read, and because a tracker stays on the
# project that it was opened with until the service restarts.
_identities: WeakKeyDictionary[WorkflowContext, Identity] = WeakKeyDictionary()


def on_same_project(context: WorkflowContext) -> list[WorkflowContext]:
    """The other workflows that are, or may be, on the same project. It makes no request."""
    kind, own = context.workflow.config.tracker.kind, _identity(context)
    return [
        other
        for other in context.runtime.contexts.values()
        if other is not context
        and other.workflow.config.tracker.kind == kind
        and not own.rules_out(_identity(other))
    ]


async def competing_workflow(context: WorkflowContext, issue_id: str) -> str:
    """The name of another workflow that is running the issue or comes first for it, if any.

    Raises TrackerError if that cannot be told just now.
    """
    names, record = list(context.runtime.contexts), await context.tables.record(issue_id)
    is_asked = record.conversation.request is not None  # Then every workflow has heard that.
    is_excluded = isinstance(record.phase, Held) and record.phase.hold.code == "outside_filter"
    is_excluded |= bool(record.ticket and record.ticket.in_filter is False)
    for other in on_same_project(context):
        if (await other.tables.record(issue_id)).run:
            takes_it = await _is_running_same_issue(context, other, issue_id)
        else:
            comes_first = names.index(other.name) < names.index(context.name)
            may_take = comes_first or (is_asked and is_excluded)
            takes_it = may_take and await _would_take_same_issue(context, other, issue_id, is_asked)
        if takes_it:
            return other.name
    return ""


def _identity(context: WorkflowContext) -> Identity:
    if (identity := _identities.get(context)) is None:
        # A plug-in's kind need not inherit from TrackerKind, and then it lacks the defaults.
        identify = getattr(context.kind, "identity", default_identity)
        identity = _identities[context] = identify(context.workflow.config)
    return identity


def _surely_share_project(context: WorkflowContext, other: WorkflowContext) -> bool:
    return _identity(context).confirms(_identity(other))


async def _is_running_same_issue(
    context: WorkflowContext, other: WorkflowContext, issue_id: str
) -> bool:
    """Whether the run that `other` has under this id is for our issue, not for a namesake."""
    if _surely_share_project(context, other):
        return True
    return _are_same(await context.tracker.issue(issue_id), await other.tracker.issue(issue_id))


async def _would_take_same_issue(
    context: WorkflowContext, other: WorkflowContext, issue_id: str, is_asked: bool
) -> bool:
    is_sure = _surely_share_project(context, other)
    try:
        theirs = await other.tracker.issue(issue_id)
    except TrackerError as fault:
        if is_sure or fault.kind != "auth_error":
            raise
        return False  # It can start nothing, and must not hold up what may be another project.
    taken = ("active", "inactive", "none") if is_asked else ("active",)
    if not theirs or state_category(theirs, other.workflow.config.tracker) not in taken:
        return False
    if not is_sure and not _are_same(await context.tracker.issue(issue_id), theirs):
        return False
    return await other.tracker.in_filter(theirs) if theirs.in_filter is None else theirs.in_filter


def _are_same(ours: Issue | None, theirs: Issue | None) -> bool:
    """Compares two issues that have one id: by URL, or by content if the tracker gives no URL."""
    if ours is None or theirs is None:
        return False
    if ours.url and theirs.url:
        return canonical_url(ours.url) == canonical_url(theirs.url)
    return (
        ours.identifier == theirs.identifier
        and ours.created_at == theirs.created_at
        and ours.text_digest == theirs.text_digest
    )
