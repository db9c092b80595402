"""Runners that start no agent: one removes a workspace, and one runs a triage script."""

from sortie_engine.core import notes, outbox, phases
from sortie_engine.core.decision import Decision
from sortie_engine.core.dispatch.start import new_id, new_lease
from sortie_engine.core.effects import RUNNER_LANE, StartRunner
from sortie_engine.core.pulls import reactions
from sortie_engine.core.record import Idle, MaintenanceTask
from sortie_engine.core.runs import workspace
from sortie_engine.core.tickets import sync
from sortie_engine.core.times import DAY
from sortie_engine.protocol import Finish


def begin(decision: Decision, task: MaintenanceTask) -> None:
    """Has a runner launched where the workspace is."""
    record = decision.record
    lease = new_lease(new_id(record, task, decision.now), record.workspace.host, decision.config)
    phases.maintain(decision, lease, task)
    outbox.add(decision, RUNNER_LANE, StartRunner(lease.id))


def on_finish(decision: Decision, task: MaintenanceTask, report: Finish) -> None:
    phases.rest(decision)
    sync.read_afresh(decision)
    if task == "triage":
        reactions.on_triaged(decision, report.disposition)
        return
    if report.failure:
        decision.note(notes.WorkspaceNotRemoved(report.failure.message))
    workspace.forget(decision)


def remove_workspace(decision: Decision) -> None:
    if decision.record.workspace.path:
        begin(decision, "clean")


def expire_workspace(decision: Decision) -> None:
    """Removes a workspace that has lain unused for `workspace.retention_days`."""
    record, days = decision.record, decision.config.workspace.retention_days
    last_run, path = record.history.last_run, record.workspace.path
    is_old = days and last_run and last_run.ended_at + days * DAY <= decision.now
    if is_old and path and not record.pull.watch and isinstance(record.phase, Idle):
        decision.note(notes.WorkspaceExpired(path))
        remove_workspace(decision)
