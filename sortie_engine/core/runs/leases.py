"""The life of a runner as the service sees it: launched, claimed, heard from, gone."""

from dataclasses import replace

from sortie_engine.core import notifications
from sortie_engine.core.comments import steering
from sortie_engine.core.decision import Decision
from sortie_engine.core.dispatch import budgets, outages
from sortie_engine.core.dispatch.start import begin_chore
from sortie_engine.core.effects import RUNNER_LANE, ProbeRunner
from sortie_engine.core.events import Finished, Probed
from sortie_engine.core.pulls import reactions
from sortie_engine.core.record import Idle, Lease, Maintenance, Running, Spend
from sortie_engine.core.runs import endings
from sortie_engine.core.times import DAY, Millis
from sortie_engine.protocol import Failure, Finish, Progress, RunEvent

# Counted in probes, not in time, so that a machine's sleep uses up at most one.
_SILENCES_MAX = 2


def _set_lease(decision: Decision, lease: Lease) -> None:
    phase = decision.record.phase
    assert isinstance(phase, Running | Maintenance)
    decision.set(phase=replace(phase, lease=lease))


def _renew(decision: Decision, lease: Lease) -> None:
    _set_lease(
        decision, replace(lease, until=decision.now + decision.config.worker.lease_ms, silences=0)
    )
    # A probe under way began before this sign of life, so its answer no longer counts.
    decision.drop_runner_effects()


def launched(decision: Decision, claim_within: Millis) -> None:
    if lease := decision.record.lease:
        _set_lease(decision, replace(lease, until=decision.now + claim_within))


def claim(decision: Decision, lease: Lease, claimant: str) -> None:
    if lease.claimant not in ("", claimant):
        decision.refusal = "Another runner has claimed this run."
        return
    _renew(decision, replace(lease, claimant=claimant))
    record = decision.record
    if record.run and not lease.claimant:
        totals = replace(record.totals, sessions=record.totals.sessions + 1)
        decision.set(totals=totals, unattended=(*record.unattended, record.run.started_at))
        if not record.run.agent_failures:
            notifications.started(decision, record.run)


def progress(decision: Decision, reported: Progress, spend: Spend) -> None:
    assert decision.record.lease is not None
    _renew(decision, decision.record.lease)
    run = decision.record.run
    for event in reported.events:
        _hear(decision, event)
    if run is None or reported.seq <= run.progress_seq:
        return
    if reported.workspace:
        if decision.record.host != decision.record.lease.host:  # It was of another workspace.
            decision.set(baseline="")
        decision.set(workspace=reported.workspace, host=decision.record.lease.host)
    decision.set(baseline=decision.record.baseline or reported.baseline)
    session = replace(run.session, id=reported.session_id or run.session.id)
    decision.set_run(progress_seq=reported.seq, session=session)
    if reported.heard_step >= run.step > 0:
        steering.given(decision, run.offered)
        decision.set(release=None)
        decision.set_run(offered={})
    steering.answered(decision, reported.steered, reported.steer_was_heard)
    budgets.charge(decision, spend)
    if spend.output_tokens:
        lease = decision.record.lease
        outages.are_over(decision, run, lease)
        decision.set_run(agent_failures=0)
        _set_lease(decision, replace(lease, host_failures=0))
    if run.doing != "ending" and budgets.overspent(decision.record.totals, decision.config.agent):
        endings.stop(decision, "budget")


def _hear(decision: Decision, event: RunEvent) -> None:
    if run := decision.record.run:
        if event.seq <= run.event_seq:
            return
        decision.transcript.append(event)
        tool = str(event.detail.get("tool", "")) if event.kind == "tool_call" else ""
        decision.set_run(
            event_seq=event.seq, last_event=event.kind, last_event_at=decision.now, tool=tool
        )
    if event.kind in ("info", "warn"):
        decision.log(event.kind, event.text, **event.detail)
    elif event.kind == "tool_result":
        decision.log("info", "tool call completed", **event.detail)


def finish(decision: Decision, event: Finished) -> None:
    if decision.record.run:  # What a run reports as it ends can no longer stop it.
        decision.set_run(doing="ending")
    progress(decision, event.finish.progress, event.spend)
    _end(decision, event.finish)


def _end(decision: Decision, report: Finish) -> None:
    decision.drop_runner_effects()
    if decision.record.run:
        endings.end(decision, report)
        return
    chore = decision.record.phase
    decision.set(phase=Idle())
    decision.read_afresh()
    if isinstance(chore, Maintenance) and chore.task == "triage":
        reactions.triaged(decision, report.disposition)
        return
    if report.failure:
        decision.log("warn", "workspace not removed", error=report.failure.message)
    decision.set(workspace="", host="", repo=False, pushed=None, baseline="", summaries=())


def check_lease(decision: Decision) -> None:
    lease = decision.record.lease
    if lease and lease.until is not None and lease.until <= decision.now:
        probe(decision, lease, kill=lease.silences >= _SILENCES_MAX)


def probe(decision: Decision, lease: Lease, kill: bool = False) -> None:
    if not any(isinstance(e.action, ProbeRunner) for e in decision.pending(RUNNER_LANE)):
        decision.emit(RUNNER_LANE, ProbeRunner(lease.id, kill))


def probed(decision: Decision, result: Probed) -> None:
    lease = decision.record.lease
    assert lease is not None
    has_lapsed = lease.until is not None and lease.until <= decision.now
    if result.last_words:
        finish(decision, result.last_words)
    # One lapse may be a jump of our clock, so an unreachable runner is given a second lease.
    elif result.answer == "exited" or (
        result.answer == "unknown" and has_lapsed and (lease.silences or not lease.claimant)
    ):
        lost(decision, "the runner went away without a report")
    elif has_lapsed:
        until = decision.now + decision.config.worker.lease_ms
        _set_lease(decision, replace(lease, until=until, silences=lease.silences + 1))


def lost(decision: Decision, cause: str) -> None:
    lease = decision.record.lease
    assert lease is not None
    _end(
        decision,
        Finish(failure=Failure("runner_lost" if lease.claimant else "launch_failed", cause)),
    )


def clean_up(decision: Decision) -> None:
    if decision.record.workspace:
        begin_chore(decision, "clean")


def expire_workspace(decision: Decision) -> None:
    record, days = decision.record, decision.config.workspace.retention_days
    is_old = days and record.last_run and record.last_run.ended_at + days * DAY <= decision.now
    if is_old and record.workspace and not record.watch and isinstance(record.phase, Idle):
        decision.log("info", "sweep: removed expired workspace", workspace=record.workspace)
        clean_up(decision)
