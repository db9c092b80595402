"""The commands `stop`, `retry` and `resume`, from a member's comment or from an operator."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, cast

from sortie_engine.core import notes, outbox, phases
from sortie_engine.core.comments import log
from sortie_engine.core.decision import Decision, Refused
from sortie_engine.core.dispatch import plan
from sortie_engine.core.effects import EMOJI_LANE, Move, React
from sortie_engine.core.events import Commanded, Verb
from sortie_engine.core.issue import Comment, same
from sortie_engine.core.pulls import reactions
from sortie_engine.core.record import Held, Idle, Parked, Queued, Record, Running, Settling
from sortie_engine.core.runs import endings, parking
from sortie_engine.core.tickets import sync, trust
from sortie_engine.core.tickets.markup import own_lines
from sortie_engine.core.times import parse_time

_COMMAND = re.compile(r"/sortie[ \t]+(stop|retry|resume)(?![\w-])", re.IGNORECASE)


class Command(NamedTuple):
    verb: Verb
    is_bare: bool  # The comment says nothing else, so the agent need not see it.


@lru_cache(maxsize=256)
def parse_command(body: str) -> Command | None:
    """The first command that starts a line in the author's own voice."""
    if "/sortie" not in body.lower():
        return None
    found = next(filter(None, map(_COMMAND.match, own_lines(body))), None)
    return Command(cast(Verb, found[1].lower()), body.strip() == found[0]) if found else None


def _new_command_in(record: Record, comment: Comment) -> Verb | None:
    is_members = comment.author.access == "write" and not comment.author.is_bot
    if not is_members or comment.marker or not log.is_new_command(record.comments, comment):
        return None
    return command.verb if (command := parse_command(comment.body)) else None


def has_new_command(record: Record, comments: Iterable[Comment]) -> bool:
    return any(_new_command_in(record, comment) for comment in comments)


def obey_comments(decision: Decision, comments: Sequence[Comment]) -> None:
    """Obeys each command among the comments, once and in order."""
    for comment in comments:
        if not (verb := _new_command_in(decision.record, comment)):
            continue
        if verb != "stop" and (run := decision.record.run) and run.stop in ("command", "parked"):
            log.mark_unread(decision)  # It is read again once there is a park to release.
            return
        log.mark_obeyed(decision, comment, comments)
        command = Commanded(verb, comment.id, comment.author, parse_time(comment.created_at))
        if refused := obey(decision, command):
            decision.note(notes.CommandIgnored(verb, refused.reason))
        else:
            outbox.add(decision, EMOJI_LANE, React(comment.id))


def obey(decision: Decision, command: Commanded) -> Refused | None:
    """Carries the command out, or says why it does nothing."""
    if not decision.record.ticket:
        return Refused("Sortie does not know this issue.")
    if refused := _stop(decision) if command.verb == "stop" else _go_on(decision, command):
        return refused
    decision.note(notes.CommandObeyed(command.verb, by=command.actor.login))
    sync.read_afresh(decision)
    return None


def _stop(decision: Decision) -> Refused | None:
    match phase := decision.record.phase:
        case Running():
            endings.stop(decision, "command")
        case Settling():
            endings.close(decision, phase, "cancelled")
            parking.park(decision, "stopped", run=phase.run)
        case Held() | Queued():
            parking.park(decision, "stopped")
        case Parked() if phase.released_by:
            phases.update_park(decision, replace(phase, released_by=""))
        case _:
            return Refused("It is neither running nor waiting to run.")
    return None


def _go_on(decision: Decision, command: Commanded) -> Refused | None:
    record, tracker, state = decision.record, decision.config.tracker, decision.ticket.state
    is_handed_off = isinstance(record.phase, Idle) and same(state, tracker.handoff_state)
    if isinstance(record.phase, Parked):
        phases.update_park(decision, replace(record.phase, released_by=command.id))
    elif command.verb == "resume":
        return Refused("It is not parked.")
    elif record.plan.retry:
        plan.schedule_retry(decision, replace(record.plan.retry, due_at=decision.now))
    elif is_handed_off and tracker.active_states:
        reactions.end_escalations(decision)
        outbox.write(decision, Move(tracker.active_states[0], expected=state, purpose="command"))
    elif not (isinstance(record.phase, Held) and record.phase.hold.code == "awaiting_approval"):
        return Refused("It is not parked, handed off, or waiting for a retry.")
    trust.remember_command(decision, command)
    return None
