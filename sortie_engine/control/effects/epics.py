"""Files and links sub-issues, and carries messages within a family. Each raises TrackerError."""

from sortie_engine.control.commit import apply
from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.ports.tracker import NewIssue, TrackerError
from sortie_engine.core.effects import Effect, FamilyAction, FileChild, LinkChild, Tell
from sortie_engine.core.epics import parent as epic
from sortie_engine.core.epics.model import Origin
from sortie_engine.core.events import Adopted, Done, Failed, Result, Told
from sortie_engine.core.issue import Issue
from sortie_engine.core.record import Record
from sortie_engine.core.tickets.gestures import CLOCK_SKEW_MAX
from sortie_engine.core.tickets.trust import has_outsiders_text

_LOOKS_BEFORE_A_NEW_TRY = 4  # With their growing pauses, 15 seconds for a listing to catch up.


async def perform(
    context: WorkflowContext, record: Record, effect: Effect, action: FamilyAction
) -> Result:
    match action:
        case FileChild():
            return await _file(context, record, effect, action)
        case LinkChild(key=key):
            await _link(context, record, key)
        case Tell():
            await apply(
                context, action.issue_id, Told(record.issue_id, action.message, action.number)
            )
    return Done()


async def _read(context: WorkflowContext, issue_id: str) -> Issue:
    if not (issue := await context.tracker.issue(issue_id)):
        raise TrackerError("api_error", f"the tracker does not show the issue {issue_id}.")
    return issue


async def _file(context: WorkflowContext, record: Record, effect: Effect, new: FileChild) -> Result:
    tracker = context.tracker
    if not hasattr(tracker, "create_issue"):  # A plug-in need not inherit the default.
        raise TrackerError("payload_error", "this tracker cannot create issues.")
    # It is signed, so that nobody can have an issue of their own taken for this one beforehand.
    signature = context.runtime.signer.marker(context.name, record.issue_id, "child", new.key)
    token = f"sortie-child-{signature[:12]}"
    if effect.tries > 1:
        listed = await tracker.issues_created_since(effect.made_at - CLOCK_SKEW_MAX)
        if found := [issue for issue in listed if token in issue.description]:
            return Done(issue=min(found, key=lambda issue: issue.created_at))
        if (effect.tries - 1) % _LOOKS_BEFORE_A_NEW_TRY:
            return Failed("it is not known yet whether the last try has filed the issue", "passing")
    origin = f"Filed by Sortie as part of {epic.name(record.identifier)} ({token})"
    wanted = NewIssue(new.title, f"{new.body}\n\n{origin}", new.labels)
    return Done(issue=await tracker.create_issue(wanted, await _read(context, record.issue_id)))


async def _link(context: WorkflowContext, record: Record, key: str) -> None:
    if not (child := epic.child_with(record, key)):
        return
    issue, parent = await _read(context, child.id), await _read(context, record.issue_id)
    blockers = [await context.tracker.issue(each) for each in child.blocked_by]
    await context.tracker.link(issue, parent, list(filter(None, blockers)))
    origin = Origin(
        record.issue_id,
        record.identifier,
        depth=record.origin.depth + 1 if record.origin else 1,
        text_digest=issue.text_digest,
        repo=child.repo,
        requester=record.requester,
        has_outsiders_text=has_outsiders_text(record),
    )
    await apply(context, child.id, Adopted(origin, issue))
