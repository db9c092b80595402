"""The gates between an active issue and a run."""

from dataclasses import replace

from sortie_engine.core.decision import Decision
from sortie_engine.core.dispatch import budgets, start
from sortie_engine.core.dispatch.admission import admit
from sortie_engine.core.events import IssueRead
from sortie_engine.core.holds import hold
from sortie_engine.core.issue import state_category
from sortie_engine.core.runs import parking
from sortie_engine.core.tickets import trust
from sortie_engine.core.times import rfc3339


def consider(decision: Decision, found: IssueRead) -> None:
    """Each gate passes, or else holds the issue or asks for a fact. Cheap ones go first."""
    decision.set(blockers=())
    start.take_up(decision, found.issue)
    gates = {
        "it does not carry the parking label": _unparked,
        "it matches tracker.query_filter": _in_filter,
        "no other workflow takes it": _not_anothers,
        "a member wrote or approved it": _approved,
        "it is within its budgets": budgets.within_limits,
        "a person has asked for work lately": _attended,
        "no retry delay is running": _due,
        "no blocker is open": _unblocked,
        "any answer to a park can be read": _answer_readable,
        "a slot is free, the agent works, and the day's budget allows": _start_or_wait,
    }
    if _first_of_pass(decision) and _triaged(decision):
        for text, gate in gates.items():
            decision.gates.append((text, passed := gate(decision, found)))
            if not passed:
                return


def _triaged(decision: Decision) -> bool:
    if is_due := any(item.needs_triage for item in decision.record.feedback):
        start.begin_chore(decision, "triage")
    return not is_due


def _unparked(decision: Decision, found: IssueRead) -> bool:
    if carries := found.issue.has_label(decision.config.parking_label):
        parking.park(decision, "label")
    return not carries


def _first_of_pass(decision: Decision) -> bool:
    began, last = decision.workflow.once_since, decision.record.last_run
    if had_run := bool(began and last and last.ended_at >= began):
        decision.hold(hold("once"))
    return not had_run


def _in_filter(decision: Decision, found: IssueRead) -> bool:
    if found.issue.in_filter or start.frozen_route(decision.record):
        return True
    if found.issue.in_filter is None:
        decision.need = "filter"
        return False
    decision.hold(hold("outside_filter"))
    if found.was_searched:
        decision.look_again(times=10)
    return False


def _not_anothers(decision: Decision, found: IssueRead) -> bool:
    if found.rival is None:
        decision.need = "rival"
    elif found.rival:
        decision.hold(hold("other_workflow", name=found.rival))
        decision.look_again()
    return found.rival == ""


def _approved(decision: Decision, found: IssueRead) -> bool:
    if decision.record.feedback:  # It works from the text that was approved before.
        return True
    if not (approved := trust.approve(decision, found)) and not decision.need:
        decision.hold(hold("awaiting_approval", state=found.issue.state))
        decision.look_again(times=2)
    return approved


def _attended(decision: Decision, found: IssueRead) -> bool:
    limit = decision.config.unattended_limit
    if len(decision.record.unattended) < limit:
        return True
    if found.history is None:
        decision.need = "history"
        return False
    gestures = trust.gestures(decision.record, found.history, decision.config)
    last = gestures[-1].at if gestures else 0
    if not found.history.is_kept and not (decision.record.retry or decision.record.hop):
        last = decision.now  # It came back by a change, and here every change is a person's.
    decision.set(unattended=tuple(at for at in decision.record.unattended if at > last))
    if exhausted := len(decision.record.unattended) >= limit:
        parking.park(decision, "run_limit", f"{limit} runs in a row went by without a person.")
    return not exhausted


def _due(decision: Decision, _: IssueRead) -> bool:
    retry = decision.record.retry
    if retry and retry.due_at > decision.now:
        decision.hold(hold("retry_backoff", until=rfc3339(retry.due_at)))
        decision.read_by(retry.due_at)
        return False
    return True


def _unblocked(decision: Decision, found: IssueRead) -> bool:
    if found.issue.blocked_by is None:
        decision.need = "blockers"
        return False
    tracker = decision.config.tracker
    blockers = [
        link for link in found.issue.blocked_by if state_category(link, tracker) != "terminal"
    ]
    if blockers:
        decision.set(blockers=tuple(link.id for link in blockers))
        decision.hold(hold("blocked_by", blockers=", ".join(b.identifier for b in blockers)))
        decision.look_again(times=1)  # One may have closed before we began to listen for that.
    return not blockers


def _answer_readable(decision: Decision, found: IssueRead) -> bool:
    if decision.record.release and found.issue.comment_count != 0 and found.comments is None:
        decision.need = "comments"
    return not decision.need


def _start_or_wait(decision: Decision, found: IssueRead) -> bool:
    if (capacity := found.capacity) is None:
        decision.need = "capacity"
        return False
    entry = start.enqueue(decision, found.issue)
    others = (other for other in capacity.waiting if other.issue_id != entry.issue_id)
    verdicts = admit(replace(capacity, waiting=(*others, entry)), decision.workflow, decision.now)
    entry, held = next(verdict for verdict in verdicts if verdict[0].issue_id == entry.issue_id)
    if not held:
        start.start(decision, found, entry, capacity)
    return not held
