"""Parking an issue until a person has looked at it, and releasing it."""

from dataclasses import replace

from sortie_engine.core import notifications
from sortie_engine.core.decision import Decision, effective_category
from sortie_engine.core.effects import Label
from sortie_engine.core.events import History, IssueRead
from sortie_engine.core.issue import Change, among, same
from sortie_engine.core.pulls import reactions
from sortie_engine.core.record import Idle, Park, Parked, Release, Run
from sortie_engine.core.runs import stages
from sortie_engine.core.tickets import own_writes, trust

_ANNOUNCED_BY_WHOEVER_CHOSE_THEM = ("agent_blocked", "label", "stopped")


def park(decision: Decision, reason: str, statement: str = "", run: Run | None = None) -> None:
    label, ticket = decision.config.parking_label, decision.ticket
    parked = Park(reason, statement, ticket.state, label, decision.now)
    if run:
        parked = replace(
            parked, route=run.route, session=run.session, last_prompt_at=run.last_prompt_at
        )
    stages.reset(decision, "parked")
    decision.set(phase=Parked(parked, label_seen=ticket.has_label(label)), retry=None)
    if not ticket.has_label(label):
        decision.write(Label(label, present=True, purpose="park"))
    decision.log(
        "warn",
        "issue parked",
        reason=reason,
        parked_state=ticket.state,
        label=label,
        statement=statement,
    )
    if reason not in _ANNOUNCED_BY_WHOEVER_CHOSE_THEM:
        notifications.parked(decision, parked)


def watch(decision: Decision, phase: Parked, found: IssueRead) -> None:
    parked, issue = phase.park, found.issue
    position, has_label = effective_category(decision, issue), issue.has_label(parked.label)
    if has_label:
        decision.set(phase=replace(phase, label_seen=True))
    if own_writes.are_pending(decision) or position == "none":
        return
    gesture = "label_removed" if same(issue.state, parked.state) else "state_changed"
    gesture = "command" if phase.released_by else gesture
    if position != "active":
        _release(decision, parked, "state_changed", has_label)
    elif has_label and gesture == "label_removed":
        return
    elif found.history is None:
        decision.need = "history"
    elif phase.released_by or _by_a_person(decision, phase, found.history, issue.state, has_label):
        decision.set(absences=0, unattended=())
        reactions.start_over(decision)
        _release(decision, parked, gesture, has_label)
        trust.approve(decision, found)  # Now, before a write of ours makes the issue look edited.
    elif parked.reason == "label" and not has_label:
        _release(decision, parked, gesture, has_label)  # Whoever may add the label may remove it.
    else:
        decision.look_again()


def _by_a_person(
    decision: Decision, phase: Parked, history: History, state: str, has_label: bool
) -> bool:
    parked, record = phase.park, decision.record
    if not history.is_kept:
        return not same(state, parked.state) or phase.label_seen or not record.faults

    # Only the latest change that led here counts: an older one like it has been undone since.
    # The history may lag, so it must also follow the change that it undoes.
    removals: list[Change] = []
    moves: list[Change] = []
    for change in history.changes:
        if same(change.value, parked.label):
            removals = [change] if change.kind == "unlabeled" and not has_label else []
        elif change.kind in ("labeled", "moved") and among(change.value, (state, parked.state)):
            moves = [] if same(change.value, parked.state) else [change]
    latest = max((*removals, *moves), key=history.changes.index, default=None)
    gestures = trust.gestures(record, history, decision.config)
    ids = [change.id for change in gestures]
    used = ids.index(record.last_gesture) + 1 if record.last_gesture in ids else 0
    if latest and latest in gestures[used:] and latest.at >= parked.since - trust.CLOCK_SKEW_MAX:
        decision.set(last_gesture=ids[-1])
        return True
    return False


def _release(decision: Decision, parked: Park, gesture: str, has_label: bool) -> None:
    phase = decision.record.phase
    command = phase.released_by if isinstance(phase, Parked) else ""
    release = Release(parked, gesture, decision.now, command)
    earlier = decision.record.release if parked.reason == "label" else None
    others = tuple(
        e for e in decision.record.expected if e.write != Label(parked.label, True, "park")
    )
    decision.set(phase=Idle(), release=earlier or release, expected=others)
    if has_label:
        decision.write(Label(parked.label, present=False, purpose="tidy"))
    decision.log("info", "issue unparked", trigger=gesture, reason=parked.reason)
