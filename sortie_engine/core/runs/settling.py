"""What follows a run that ended normally. It is decided on a fresh read of the issue."""

from sortie_engine.core import notifications
from sortie_engine.core.comments import feed
from sortie_engine.core.decision import Decision, effective_category
from sortie_engine.core.effects import PULL_LANE, CommentOnPull
from sortie_engine.core.events import IssueRead
from sortie_engine.core.pulls import reactions
from sortie_engine.core.pulls.watch import Watch, drives_state, is_named_after
from sortie_engine.core.record import Retry, Run, Settling
from sortie_engine.core.runs import parking, stages
from sortie_engine.core.runs.endings import close, retry_later, schedule
from sortie_engine.core.times import SECOND

_CONTINUATION_DELAY = SECOND
_REDISPATCH_DELAY = 30 * SECOND
_SUMMARIES_KEPT = 8


def settle(decision: Decision, ended: Settling, found: IssueRead) -> None:
    run, position = ended.run, effective_category(decision, found.issue)
    if position != "active" or not drives_state(decision.record.feedback):
        _conclude(decision, ended)
        if position == "terminal":
            decision.log("info", "handoff suppressed for terminal issue")
    elif run.signal == "blocked":
        close(decision, ended, "succeeded")
        notifications.ended(decision, ended, runs_again=False)
        parking.park(decision, "agent_blocked", run.statement, run)
    elif not decision.config.tracker.handoff_state:
        _run_again(decision, ended)
    elif _lacks_evidence(ended):
        _withhold(decision, ended)
    elif _has_a_late_comment(decision, run, found):
        close(decision, ended, "succeeded")
        notifications.ended(decision, ended, runs_again=True)
        schedule(decision, Retry(run.route, 1, "comment", decision.now, session=run.session))
    elif not decision.need:
        is_reaction = bool(decision.record.feedback)
        _conclude(decision, ended)
        if ended.evidence == "work" or run.signal == "no-change-needed":
            decision.set(absences=0)
        if is_reaction:
            stages.hand_off(decision, "succeeded")
        else:
            stages.advance(decision, run)


def _conclude(decision: Decision, ended: Settling) -> None:
    run, record = ended.run, decision.record
    close(decision, ended, "succeeded")
    notifications.ended(decision, ended, runs_again=False)
    if not drives_state(record.feedback):
        if record.watch and run.statement:
            comment = CommentOnPull(record.watch.repo, record.watch.number, run.statement)
            decision.emit(PULL_LANE, comment)
    elif run.repo and run.statement and run.signal == "needs-human-review":
        decision.set(summaries=(*record.summaries, run.statement)[-_SUMMARIES_KEPT:])
    decision.set(feedback=(), baseline="")
    if not run.repo and (pull := record.pull_request):
        # The agent can write scm.json, so only a branch named after the issue counts as its own.
        own = pull.branch if is_named_after(pull.branch, record.identifier) else ""
        reactions.begin(decision, Watch(f"{pull.owner}/{pull.repo}", pull.number, own))
    reactions.look(decision)


def _run_again(decision: Decision, ended: Settling) -> None:
    run = ended.run
    close(decision, ended, "succeeded")
    notifications.ended(decision, ended, runs_again=not run.signal)
    if run.signal:
        schedule(decision, Retry(None, 0, "dispatch", decision.now + _REDISPATCH_DELAY))
    else:
        due_at = decision.now + _CONTINUATION_DELAY
        schedule(decision, Retry(run.route, 1, "continuation", due_at, session=run.session))


def _has_a_late_comment(decision: Decision, run: Run, found: IssueRead) -> bool:
    """One that came too late for the last turn, with no stage left that would be given it."""
    record, rule = decision.record, decision.config.rule(run.route.rule)
    is_last = bool(record.feedback) or not (rule and rule.next)
    has_room = not 0 < decision.config.agent.max_sessions <= record.totals.sessions
    if not (is_last and has_room and run.feed_is_on and (run.unheard or feed.are_unread(record))):
        return False
    if found.comments is None:
        decision.need = None if found.failure else "comments"  # A handoff does not wait for them.
        return False
    return bool(feed.pending(record, run, found.comments).without(run.offered).new)


def _lacks_evidence(ended: Settling) -> bool:
    policy = ended.run.evidence_policy
    if policy == "off" or ended.run.signal == "no-change-needed":
        return False
    return ended.evidence == "none" or (ended.evidence == "unknown" and policy == "strict")


def _withhold(decision: Decision, ended: Settling) -> None:
    absences = decision.record.absences + 1
    error = "handoff withheld: " + (
        "the run left no commit and no changed file"
        if ended.evidence == "none"
        else "the workspace is not a Git work tree, and handoff_evidence is strict"
    )
    close(decision, ended, "failed", error)
    decision.set(absences=absences, baseline="")
    decision.log("warn", "handoff withheld by evidence policy", consecutive_absences=absences)
    if absences < decision.config.agent.max_consecutive_absences:
        retry_later(decision, ended, error, "error")
    else:
        notifications.failed(decision, ended, retry="no (not retryable)")
        parking.park(decision, "handoff_absence", ended.run.statement, ended.run)
