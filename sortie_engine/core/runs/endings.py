"""How a run ends, and what follows a failure."""

from dataclasses import replace

from sortie_engine.core import notifications
from sortie_engine.core.decision import Decision
from sortie_engine.core.dispatch import outages
from sortie_engine.core.dispatch.outages import INSTALLATION_FAULTS
from sortie_engine.core.effects import TICKET_LANE, Move
from sortie_engine.core.holds import hold
from sortie_engine.core.record import (
    ERROR_MAX_CHARS,
    Idle,
    Lease,
    Retry,
    Run,
    Running,
    RunSummary,
    Settling,
    StopReason,
)
from sortie_engine.core.runs import parking
from sortie_engine.core.times import SECOND, backoff, rfc3339
from sortie_engine.protocol import Failure, Finish, Outcome

_BEYOND_RETRY = {
    "invalid_workspace",
    "turn_refused",
    "turn_token_limit",
    "turn_input_required",
    "prompt_error",
}
_STOP_MESSAGES = {
    "terminal": "stopping worker for terminal issue",
    "not_active": "stopping worker for non-active issue",
    "parked": "stopping worker for parked issue",
    "budget": "run stopped by token ceiling",
    "command": "stopping worker on a person's command",
    "shutdown": "stopping worker for shutdown",
}


def outcome(run: Run) -> Outcome:
    if run.stop:
        return "stopped" if run.stop == "budget" else "cancelled"
    if run.failure:
        return "stopped" if run.failure.kind in ("turn_input_required", "usage_limit") else "failed"
    return "stopped" if run.signal == "blocked" else "succeeded"


def stop(decision: Decision, reason: StopReason) -> None:
    phase = decision.record.phase
    if not isinstance(phase, Running) or phase.run.stop:
        return
    decision.set_run(stop=reason)
    decision.log("warn" if reason == "budget" else "info", _STOP_MESSAGES[reason])
    if not phase.lease.claimant:  # No agent has started, and now none can.
        decision.drop_runner_effects()
        end(decision, Finish())


def end(decision: Decision, report: Finish) -> None:
    record = decision.record
    assert isinstance(record.phase, Running)
    lease, run = record.phase.lease, decision.run
    run = replace(run, failure=run.failure or report.failure)
    has_evidence = report.pushed and report.pushed.is_news
    ended = Settling(run, "work" if has_evidence else report.evidence, decision.now)
    decision.set(phase=ended, pushed=report.pushed or record.pushed)
    if not run.repo and report.pull_request:
        decision.set(pull_request=report.pull_request)
    unsent = (e for e in decision.pending(TICKET_LANE) if not e.tries)
    decision.drop(*(e for e in unsent if isinstance(e.action, Move)))
    decision.read_afresh()
    decision.log("info", "worker exiting", exit_kind=outcome(run), turns_completed=run.turn)
    is_refunded = not run.stop and run.failure and run.failure.kind in INSTALLATION_FAULTS
    if lease.claimant:
        _count_session(decision, run, bool(is_refunded))
    if run.stop:
        close(decision, ended, "budget_stopped" if run.stop == "budget" else "cancelled")
        if run.stop == "command":
            parking.park(decision, "stopped", run=run)
    elif run.failure:
        _failed(decision, ended, run.failure, lease)
    else:
        outages.are_over(decision, run, lease)


def _count_session(decision: Decision, run: Run, is_refunded: bool) -> None:
    totals = decision.record.totals
    if is_refunded:
        totals = replace(totals, sessions=totals.sessions - 1)
        decision.set(unattended=decision.record.unattended[:-1])
    elif run.turn and not run.spend.is_measured:
        totals = replace(totals, unmeasured_sessions=totals.unmeasured_sessions + 1)
    if not run.spend.is_priced:
        totals = replace(totals, unpriced_sessions=totals.unpriced_sessions + 1)
    decision.set(totals=totals)


def close(decision: Decision, ended: Settling, status: str, error: str = "") -> None:
    run, record = ended.run, decision.record
    decision.finished = RunSummary(
        id=run.id,
        route=run.route,
        attempt=run.attempt,
        trigger=run.trigger,
        status=status,
        error=error[:ERROR_MAX_CHARS],
        signal=run.signal,
        statement=run.statement,
        started_at=run.started_at,
        ended_at=ended.ended_at,
        turns=run.turn,
        spend=run.spend,
        session_id=run.session.id,
        chain_id=run.chain_id,
        review=run.review,
        issue_id=record.issue_id,
        identifier=record.identifier,
        title=record.ticket.title if record.ticket else "",
        model=run.model,
        host=record.host,
    )
    decision.set(phase=Idle(), last_run=decision.finished)


def schedule(decision: Decision, retry: Retry) -> None:
    decision.set(retry=replace(retry, error=retry.error[:ERROR_MAX_CHARS]))
    decision.hold(hold("retry_backoff", until=rfc3339(retry.due_at)))


def _failed(decision: Decision, ended: Settling, failure: Failure, lease: Lease) -> None:
    run, error = ended.run, str(failure)
    status = {"usage_limit": "usage_limited", "turn_input_required": "needs_person"}
    close(decision, ended, status.get(failure.kind, "failed"), error)
    if failure.kind in _BEYOND_RETRY:
        decision.log("error", "worker run failed, non-retryable, releasing claim", error=error)
        notifications.failed(decision, ended, retry="no (not retryable)")
        is_resumable = failure.kind == "turn_input_required"  # The others would end the same way.
        parking.park(
            decision, "agent_error", error[:ERROR_MAX_CHARS], run if is_resumable else None
        )
    elif failure.kind in INSTALLATION_FAULTS or failure.kind in ("interrupted", "cancelled"):
        session = run.session if run.spend.output_tokens or run.trigger != "dispatch" else None
        schedule(
            decision, Retry(run.route, run.attempt, failure.kind, decision.now, error, session)
        )
        if failure.kind in INSTALLATION_FAULTS:
            outages.set_aside(decision, ended, failure, lease)
        else:
            decision.log("warn", "run interrupted, resuming", error=error)
    else:
        retry_later(decision, ended, error, "stall" if failure.kind == "stalled" else "error")


def retry_later(decision: Decision, ended: Settling, error: str, trigger: str) -> None:
    attempt = ended.run.attempt + 1
    longest = decision.config.agent.max_retry_backoff_ms
    delay = backoff(attempt, first=10 * SECOND, longest=longest)
    schedule(decision, Retry(ended.run.route, attempt, trigger, decision.now + delay, error))
    message = "worker run failed, scheduling retry"
    decision.log("warn", message, error=error, next_attempt=attempt, delay_ms=delay)
    notifications.failed(decision, ended, retry=f"yes (attempt {attempt})")
