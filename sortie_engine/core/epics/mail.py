"""Sends a message to a parent or a sub-issue, through the outbox, so that a crash loses none."""

from sortie_engine.core import outbox
from sortie_engine.core.decision import Decision
from sortie_engine.core.effects import FAMILY_LANE, Tell
from sortie_engine.core.epics.model import Report, Terms


def send(decision: Decision, issue_id: str, message: Terms | Report) -> None:
    """Each says all that there is to say, so it replaces one that is still waiting."""
    waiting = (effect for effect in decision.record.outbox.in_lane(FAMILY_LANE) if not effect.tries)
    outdated = [e for e in waiting if isinstance(e.action, Tell) and e.action.issue_id == issue_id]
    outbox.drop(decision, *outdated)
    outbox.add(decision, FAMILY_LANE, Tell(issue_id, message, decision.record.outbox.made + 1))
