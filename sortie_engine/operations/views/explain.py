"""Why an issue is or is not running. It asks the real `decide`, and commits nothing."""

from contextlib import suppress

from sortie_engine.control.commit import apply
from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.intake.sweep import sweep_state
from sortie_engine.control.intake.webhooks import last_delivery_at
from sortie_engine.control.ports.tracker import TrackerError
from sortie_engine.control.reconcile import issues
from sortie_engine.control.storage.rows import SweepState
from sortie_engine.core.decision import Decided
from sortie_engine.core.dispatch import admission, routing
from sortie_engine.core.events import IssueGone, IssueRead, Snapshot, Unreadable
from sortie_engine.core.issue import Issue, state_category
from sortie_engine.core.record import Idle, Parked, Queued, Record
from sortie_engine.operations.answers.issue import Explanation
from sortie_engine.operations.views import epics, health, history, parks, rows, shapes, stage_path
from sortie_engine.operations.views.shapes import time
from sortie_engine.workflow.settings.tracker import TrackerSettings


async def explain(context: WorkflowContext, issue_id: str) -> Explanation:
    """Reads the issue afresh and rehearses the decision, so the answer cannot differ from it."""
    record = await context.tables.record(issue_id)
    snapshot = await issues.read(context, issue_id)
    decided = await apply(context, issue_id, snapshot, is_rehearsal=True)
    issue = snapshot.issue if isinstance(snapshot, IssueRead) else None
    swept, verdict = await sweep_state(context), _verdict(context, record, snapshot, decided)
    is_active = (
        issue is not None and state_category(issue, context.workflow.config.tracker) == "active"
    )
    gates = (
        [("it is in an active state", is_active or bool(decided.gates)), *decided.gates]
        if issue
        else []
    )
    # Where nothing is planned, the issue moves on a delivery, or else with the sweep.
    planned = decided.record.sync.read_at if record.wake_at else None
    return {
        **shapes.issue(decided.record),
        "verdict": verdict,
        "next_look_at": time(min(filter(None, (planned, swept.next_at)), default=0)),
        "stage_path": stage_path.of(context.workflow.config, record),
        "gates": [{"gate": text, "passed": passed} for text, passed in gates],
        "rules": [
            {"rule": name, "chosen": not why, "reason_text": why}
            for name, why in (
                routing.reasons(issue, context.workflow.config, record.plan.hop) if issue else ()
            )
        ],
        "deliveries": (await history.deliveries([context], issue_id, "", 5))["deliveries"],
        "notes": await _notes(context, swept),
    }


async def issue_id_of(context: WorkflowContext, name: str) -> str:
    """The id of an issue that has no record, or the name itself if the tracker cannot tell."""
    with suppress(TrackerError):  # `explain` reads the issue again, and then reports the fault.
        if issue := await context.tracker.issue(await context.tracker.id_of(name)):
            return issue.id
    return name


def _verdict(context: WorkflowContext, before: Record, snapshot: Snapshot, decided: Decided) -> str:
    """The outcome of the rehearsal, in a few sentences for a person."""
    after = decided.record
    if isinstance(snapshot, Unreadable):
        return f"The tracker cannot be read: {snapshot.cause}"
    if isinstance(snapshot, IssueGone):
        return "The tracker has no such issue in this project."
    if after.run and not before.run:
        return "It is ready, and starts as soon as the service next looks at it."
    if isinstance(after.phase, Idle):
        return _why_idle(snapshot.issue, context.workflow.config.tracker, after)
    text = rows.row(context, after)["status_text"]
    details: list[str] = []
    if isinstance(after.phase, Queued) and (capacity := decided.facts.capacity):
        _, hold = admission.verdict_for(after.phase.entry, capacity, context.workflow, decided.now)
        text = hold.text if hold else text
    elif isinstance(after.phase, Parked):
        details = [after.phase.park.statement, parks.advice(after.phase)]
    elif "retrying" in rows.lists_with(after) and after.plan.retry:
        details = [after.plan.retry.error]
    parts = [f"{'Running. ' * bool(after.run)}{text.rstrip('.')}.", *details]
    return "\n".join(filter(None, parts))


def _why_idle(issue: Issue, tracker: TrackerSettings, record: Record) -> str:
    if state_category(issue, tracker) == "terminal":
        return f'It is finished: "{issue.state}".'
    if waiting := epics.wait_for_split(record):
        return waiting
    now = f'Its state "{issue.state}" is not active.' if issue.state else "It has no state."
    watching = " Sortie is watching its pull request." if record.pull.watch else ""
    return f"{now}{watching} To start a run, give it one of: {', '.join(tracker.active_states)}."


async def _notes(context: WorkflowContext, swept: SweepState) -> list[str]:
    """Warnings about the service that could delay any issue."""
    has_secret = context.workflow.config.tracker.webhook_secret
    is_unserved = health.seems_unserved(context, swept)
    notes = {
        "No service has served this workflow yet. Start one with `sortie`.": not swept.checked_at,
        "No service seems to be running. Start one with `sortie`.": is_unserved,
        "tracker.webhook_secret is not set, so only the sweep finds work.": not has_secret,
        "No delivery has been accepted lately. `sortie doctor` checks the hook.": has_secret
        and not await last_delivery_at(context),
    }
    return [note for note, applies in notes.items() if applies]
