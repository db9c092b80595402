"""Why an issue is or is not running. It asks the real `decide`, and commits nothing."""

from dataclasses import replace

from sortie_engine.control.context import Project
from sortie_engine.control.intake.sweep import SweepState, sweep_state
from sortie_engine.control.intake.webhooks import last_delivery_at
from sortie_engine.control.reconcile import issues
from sortie_engine.core.decide import decide
from sortie_engine.core.decision import Decision
from sortie_engine.core.dispatch import admission, routing
from sortie_engine.core.events import Found, Gone, Snapshot, Unreadable
from sortie_engine.core.issue import Issue, same, standing
from sortie_engine.core.record import Idle, Queued, Record
from sortie_engine.operations.views import health, history, rows, shapes
from sortie_engine.operations.views.shapes import Json, time
from sortie_engine.workflow.schema import Tracker


async def explain(project: Project, issue_id: str) -> Json:
    record = await project.ledger.record(issue_id)
    snapshot, decision = await _decide(project, record, await issues.read(project, issue_id))
    issue = snapshot.issue if isinstance(snapshot, Found) else None
    swept, verdict = await sweep_state(project), _verdict(project, record, snapshot, decision)
    is_active = issue is not None and standing(issue, project.workflow.config.tracker) == "active"
    gates = (
        [("it is in an active state", is_active or bool(decision.gates)), *decision.gates]
        if issue
        else []
    )
    # Where nothing is planned, the issue moves on a delivery, or else with the sweep.
    planned = decision.record.read_at if record.wake_at else None
    return shapes.issue(decision.record) | {
        "verdict": verdict,
        "next_look_at": time(min(filter(None, (planned, swept.next_at)), default=0)),
        "gates": [{"gate": text, "passed": passed} for text, passed in gates],
        "rules": [
            {"rule": name, "chosen": not why, "reason_text": why}
            for name, why in (
                routing.reasons(issue, project.workflow.config, record.hop) if issue else ()
            )
        ],
        "deliveries": (await history.deliveries([project], issue_id, "", 5))["deliveries"],
        "notes": await _notes(project, swept),
    }


async def issue_id_of(project: Project, name: str) -> str:
    """For an issue without a record. Hosted trackers that have both keys and ids take either."""
    found = await issues.read(project, name)
    if isinstance(found, Gone) and project.workflow.config.tracker.kind == "file":
        every = await project.tracker.changed_issues(0) or ()
        return next((issue.id for issue in every if same(issue.identifier, name)), name)
    return found.issue.id if isinstance(found, Found) else name


async def _decide(
    project: Project, record: Record, snapshot: Snapshot
) -> tuple[Snapshot, Decision]:
    while (decision := decide(record, snapshot, project.workflow, project.clock())).need:
        assert isinstance(snapshot, Found)
        if decision.need == "capacity":
            snapshot = replace(snapshot, capacity=await project.capacity())
        else:
            snapshot = await issues.with_fact(project, snapshot, decision.need)
    return snapshot, decision


def _verdict(project: Project, before: Record, snapshot: Snapshot, decision: Decision) -> str:
    after = decision.record
    if isinstance(snapshot, Unreadable):
        return f"The tracker cannot be read: {snapshot.cause}"
    if isinstance(snapshot, Gone):
        return "The tracker has no such issue in this project."
    if after.run and not before.run:
        return "It is ready, and starts as soon as the service next looks at it."
    if isinstance(after.phase, Idle):
        return _why_idle(snapshot.issue, project.workflow.config.tracker, after)
    held = rows.IN_LINE
    if isinstance(after.phase, Queued) and snapshot.capacity:
        entry = after.phase.entry
        others = (other for other in snapshot.capacity.waiting if other.issue_id != entry.issue_id)
        verdicts = admission.admit(
            replace(snapshot.capacity, waiting=(*others, entry)), project.workflow, decision.now
        )
        held = next(hold for one, hold in verdicts if one.issue_id == entry.issue_id) or held
    row = rows.row(project, after, held)
    parts = (
        f"{'Running. ' * bool(after.run)}{row['status_text'].rstrip('.')}.",
        row.get("error"),
        row.get("statement"),
        row.get("release_text"),
    )
    return "\n".join(filter(None, parts))


def _why_idle(issue: Issue, tracker: Tracker, record: Record) -> str:
    if standing(issue, tracker) == "terminal":
        return f'It is finished: "{issue.state}".'
    now = f'Its state "{issue.state}" is not active.' if issue.state else "It has no state."
    watching = " Sortie is watching its pull request." if record.watch else ""
    return f"{now}{watching} To start a run, give it one of: {', '.join(tracker.active_states)}."


async def _notes(project: Project, swept: SweepState) -> list[str]:
    has_secret = project.workflow.config.tracker.webhook_secret
    is_overdue = health.is_overdue(swept, project.clock())
    notes = {
        "No service has served this workflow yet. Start one with `sortie`.": not swept.checked_at,
        "The sweep is overdue, so no service seems to be running.": is_overdue,
        "tracker.webhook_secret is not set, so only the sweep finds work.": not has_secret,
        "No delivery has been accepted lately. `sortie doctor` checks the hook.": has_secret
        and not await last_delivery_at(project),
    }
    return [note for note, applies in notes.items() if applies]
