"""The tool calls that change something, and how many of them a run may make."""

from sortie_engine.core import notifications
from sortie_engine.core.decision import Decision
from sortie_engine.core.effects import Move, Notify
from sortie_engine.core.events import AgentWrites
from sortie_engine.core.tickets import own_writes

TRACKER_WRITES_MAX = 20


def agent_writes(decision: Decision, event: AgentWrites) -> None:
    if event.run_id:
        if decision.run.tracker_writes >= TRACKER_WRITES_MAX:
            decision.refusal = f"A run may change the tracker {TRACKER_WRITES_MAX} times."
            return
        decision.set_run(tracker_writes=decision.run.tracker_writes + 1)
        if isinstance(event.write, Move):
            decision.set_run(moved_to=event.write.state)
    if event.write:
        own_writes.remember(decision, event.write)


def agent_notifies(decision: Decision, message: Notify) -> None:
    entries = decision.config.notifications
    limit = max((entry.max_per_session for entry in entries if entry.model_extra), default=0)
    if decision.run.notices >= limit:
        decision.refusal = f"A run may notify the operator {limit} times."
        return
    decision.set_run(notices=decision.run.notices + 1)
    notifications.publish(decision, message, decision.run)
