"""What a command does, whether a member wrote it on the ticket or an operator gave it."""

from dataclasses import replace

from sortie_engine.core.decision import Decision
from sortie_engine.core.effects import Move
from sortie_engine.core.events import Commanded
from sortie_engine.core.issue import Change, same
from sortie_engine.core.record import Held, Idle, Parked, Queued, Running, Settling
from sortie_engine.core.runs import endings, parking

_REMEMBERED = 3


def obey(decision: Decision, command: Commanded) -> str:
    """Returns why the command does nothing, if so."""
    if not decision.record.ticket:
        return "Sortie does not know this issue."
    if refusal := _stop(decision) if command.verb == "stop" else _go_on(decision, command):
        return refusal
    decision.log("info", "command obeyed", command=command.verb, by=command.actor.login)
    decision.read_afresh()
    return ""


def _stop(decision: Decision) -> str:
    match phase := decision.record.phase:
        case Running():
            endings.stop(decision, "command")
        case Settling():
            endings.close(decision, phase, "cancelled")
            parking.park(decision, "stopped", run=phase.run)
        case Held() | Queued():
            parking.park(decision, "stopped")
        case Parked() if phase.released_by:
            decision.set(phase=replace(phase, released_by=""))
        case _:
            return "It is neither running nor waiting to run."
    return ""


def _go_on(decision: Decision, command: Commanded) -> str:
    record, tracker, state = decision.record, decision.config.tracker, decision.ticket.state
    is_handed_off = isinstance(record.phase, Idle) and same(state, tracker.handoff_state)
    if isinstance(record.phase, Parked):
        decision.set(phase=replace(record.phase, released_by=command.id))
    elif command.verb == "resume":
        return "It is not parked."
    elif record.retry:
        decision.set(retry=replace(record.retry, due_at=decision.now))
    elif is_handed_off and tracker.active_states:
        decision.write(Move(tracker.active_states[0], expected=state, purpose="command"))
    elif not (isinstance(record.phase, Held) and record.phase.hold.code == "awaiting_approval"):
        return "It is not parked, handed off, or waiting for a retry."
    # To the trust rules, it is as if this person had removed the parking label.
    label = decision.config.parking_label
    gesture = Change(f"command-{command.id}", "unlabeled", label, command.actor, command.at)
    decision.set(commanded=(*record.commanded, gesture)[-_REMEMBERED:], unattended=())
    return ""
