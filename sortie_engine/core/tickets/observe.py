"""What a read of the tracker means for the issue, in whichever phase it is."""

from dataclasses import replace

from sortie_engine.core.decision import Decision, effective_category
from sortie_engine.core.dispatch import gates, start
from sortie_engine.core.events import IssueGone, IssueRead, Snapshot, Unreadable
from sortie_engine.core.holds import hold
from sortie_engine.core.issue import Issue, StateCategory, same, state_category
from sortie_engine.core.pulls import reactions
from sortie_engine.core.record import Held, Idle, Maintenance, Parked, Queued, Running, Settling
from sortie_engine.core.runs import endings, leases, parking, settling, stages
from sortie_engine.core.tickets import own_writes
from sortie_engine.core.times import MINUTE, SECOND, backoff
from sortie_engine.workflow.settings.fields import folded

_TITLE_MAX_CHARS = 300
_UNREAD_HOLDS = {"blockers": "blockers_unresolved", "comments": "park_comments_unread"}
_STALE_READS_MAX = 4


def observe(decision: Decision, snapshot: Snapshot) -> None:
    decision.set(epoch=decision.record.epoch + 1, read_at=None)
    rereads = decision.record.rereads
    match snapshot:
        case Unreadable():
            _unreadable(decision, snapshot)
        case IssueGone():
            _gone(decision)
        case IssueRead() if _is_stale(decision, snapshot.issue):
            decision.look_again()
        case IssueRead():
            _found(decision, snapshot)
            if decision.need and snapshot.failure:
                fact, decision.need = decision.need, None
                _unreadable(decision, snapshot.failure, _UNREAD_HOLDS.get(fact))
    if decision.record.rereads == rereads:
        decision.set(rereads=0)


def listed(decision: Decision, issue: Issue) -> None:
    record = decision.record
    if record.ticket and issue.updated < record.ticket.updated:
        return
    is_active = state_category(issue, decision.config.tracker) == "active"
    if isinstance(record.phase, Idle) and is_active and issue.in_filter is not False:
        decision.set(ticket=_ticket(issue))
        start.enqueue(decision, issue)
    elif record.ticket and (
        has_moved(record.ticket, issue) or issue.updated > record.ticket.updated
    ):
        decision.read_afresh()


def has_moved(known: Issue, seen: Issue) -> bool:
    """Whether a listing shows another state or other labels than the last read did."""
    marks = [(issue.state, issue.is_closed, set(issue.labels)) for issue in (known, seen)]
    return seen.updated >= known.updated and marks[0] != marks[1]


def _ticket(issue: Issue) -> Issue:
    return replace(issue, title=issue.title[:_TITLE_MAX_CHARS], description="", blocked_by=())


def _is_stale(decision: Decision, issue: Issue) -> bool:
    known = decision.record.ticket
    is_older = known is not None and issue.updated < known.updated
    return is_older and decision.record.rereads < _STALE_READS_MAX


def _unreadable(decision: Decision, failure: Unreadable, code: str | None = None) -> None:
    failures = decision.record.rereads + 1
    delay = backoff(failures, first=SECOND, longest=MINUTE)
    decision.set(rereads=failures, read_at=max(decision.now + delay, failure.retry_at))
    decision.log("warn" if failures == 1 else "debug", "tracker read failed", error=failure.cause)
    if isinstance(decision.record.phase, Idle | Held | Queued):
        decision.hold(hold(code or "tracker_unreadable", cause=failure.cause))


def _gone(decision: Decision) -> None:
    endings.stop(decision, "not_active")
    if isinstance(phase := decision.record.phase, Settling):
        endings.close(decision, phase, "succeeded")
    if not isinstance(decision.record.phase, Running | Maintenance):
        _leave(decision, "not_active")
        decision.set(ticket=None, expected=(), faults={}, watch=None)


def _found(decision: Decision, found: IssueRead) -> None:
    issue, before = found.issue, decision.record.ticket
    position = effective_category(decision, issue)
    decision.set(ticket=_ticket(issue))
    if before and not same(before.state, issue.state):
        reactions.look(decision)
    if position == "none" and before and before.state and decision.record.is_live:
        decision.look_again(times=decision.record.rereads + 1)  # A label swap looks like this.
        return
    caught_up = own_writes.caught_up(decision, issue)
    match decision.record.phase:
        case Running():
            _watch(decision, issue, position)
        case Settling() as phase if caught_up:
            settling.settle(decision, phase, found)
        case Parked() as phase:
            parking.watch(decision, phase, found)
    if decision.need or not isinstance(decision.record.phase, Idle | Held | Queued):
        return
    position = effective_category(decision, issue)  # Settling may have used up the feedback.
    if position != "active" and (caught_up or position == "terminal"):
        _inactive(decision, position)
    elif caught_up and not own_writes.are_pending(decision):
        gates.consider(decision, found)
    elif hop := decision.record.hop:
        decision.hold(hold("stage_hop_unconfirmed", label=hop.label))
    else:
        decision.hold(hold("write_pending"))


def _watch(decision: Decision, issue: Issue, position: StateCategory) -> None:
    run = decision.run
    if position == "active" and issue.has_label(decision.config.parking_label):
        if not own_writes.is_awaited(decision, decision.config.parking_label):
            endings.stop(decision, "parked")
    elif position == "active":
        moving = run.states if own_writes.are_pending(decision) or decision.record.expected else ()
        target = decision.config.tracker.in_progress_state
        states = [folded(issue.state), *(state for state in moving if same(state, target))]
        decision.set_run(states=tuple(dict.fromkeys(states)))
    elif not (run.moved_to and same(issue.state, run.moved_to)):  # Let it finish its own move.
        endings.stop(decision, "terminal" if position == "terminal" else "not_active")


def _inactive(decision: Decision, position: StateCategory) -> None:
    _leave(decision, "terminal" if position == "terminal" else "not_active")
    if position == "terminal":
        decision.set(faults={}, watch=None)
        leases.clean_up(decision)


def _leave(decision: Decision, trigger: str) -> None:
    stages.reset(decision, trigger)
    approval = replace(decision.record.approval, text_digest="")
    was_busy = not isinstance(decision.record.phase, Idle)
    decision.set(
        phase=Idle(), retry=None, feedback=(), blockers=(), budget_announced="", approval=approval
    )
    if was_busy:
        reactions.look(decision)
