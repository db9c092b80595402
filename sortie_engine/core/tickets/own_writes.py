"""Keeps track of Sortie's own state and label writes until the tracker shows them."""

from dataclasses import replace

from sortie_engine.core.decision import Decision
from sortie_engine.core.effects import TICKET_LANE, Label, Move, Write
from sortie_engine.core.issue import Issue, same
from sortie_engine.core.record import Expectation
from sortie_engine.core.times import SECOND
from sortie_engine.workflow.settings.fields import folded

_LAG_MAX = 10 * SECOND
_REMEMBERED = 30


def remember(decision: Decision, write: Write) -> None:
    """So that the write is not mistaken for a person's gesture when the history shows it."""
    if isinstance(write, Label) and write.present:
        return  # Nor could it be: only a move, or the removal of a label, asks for work.
    decision.set(own_writes=(*decision.record.own_writes, (write, decision.now))[-_REMEMBERED:])


def expect(decision: Decision, write: Write) -> None:
    others = (e for e in decision.record.expected if _subject(e.write) != _subject(write))
    decision.set(expected=(*others, Expectation(write, decision.now + _LAG_MAX)))


def _subject(write: Write) -> str | None:
    return None if isinstance(write, Move) else folded(write.label)


def are_pending(decision: Decision) -> bool:
    return bool(decision.pending(TICKET_LANE))


def is_awaited(decision: Decision, label: str) -> bool:
    """Whether we removed the label, so that a read which still shows it may be lagging."""
    recent = (expectation.write for expectation in decision.record.expected)
    return any(isinstance(w, Label) and same(w.label, label) and not w.present for w in recent)


def caught_up(decision: Decision, issue: Issue) -> bool:
    """Whether the read can be trusted to include our writes. If not, another one is planned."""
    kept, lagging = [], False
    for expectation in (e for e in decision.record.expected if e.until > decision.now):
        if expectation.write.shows_in(issue):
            kept.append(replace(expectation, seen_in=expectation.seen_in or issue.updated))
        elif expectation.seen_in is None or 0 < issue.updated <= expectation.seen_in:
            kept.append(expectation)
            lagging = True
    decision.set(expected=tuple(kept))
    if lagging:
        decision.read_by(decision.now + SECOND)
    return not lagging and not are_pending(decision)
