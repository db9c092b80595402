"""Comments that arrive while Sortie has an issue: commands, and words for the running agent."""

from collections.abc import Iterable, Sequence

from sortie_engine.core.comments import feed, orders
from sortie_engine.core.comments.commands import Verb, parse_command
from sortie_engine.core.decision import Decision
from sortie_engine.core.effects import REACTION_LANE, React
from sortie_engine.core.events import Commanded, CommentsRead
from sortie_engine.core.issue import Comment
from sortie_engine.core.record import Record, Steering
from sortie_engine.core.times import parse_time

_STEER_MAX_CHARS = 50_000  # It is kept in the record. Anything longer waits for the next turn.


def heard(decision: Decision, event: CommentsRead) -> None:
    decision.set(comments_seen=event.fingerprint)
    for comment in event.comments:
        if not (verb := _commanded(decision.record, comment)):
            continue
        if verb != "stop" and (run := decision.record.run) and run.stop in ("command", "parked"):
            decision.set(comments_seen="")  # It is read again once there is a park to release.
            break
        _obey(decision, comment, verb)
    if (run := decision.record.run) and not run.stop:
        _offer(decision, event.comments)


def has_new_command(record: Record, comments: Iterable[Comment]) -> bool:
    return any(_commanded(record, comment) for comment in comments)


def _commanded(record: Record, comment: Comment) -> Verb | None:
    author, since = comment.author, record.commands_from
    is_new = since is not None and parse_time(comment.created_at) >= since
    is_members = author.access == "write" and not author.is_bot and not comment.marker
    if not (is_new and is_members) or comment.id in record.commands_done:
        return None
    return command.verb if (command := parse_command(comment.body)) else None


def _obey(decision: Decision, comment: Comment, verb: Verb) -> None:
    decision.set(commands_done=(*decision.record.commands_done, comment.id))
    command = Commanded(verb, comment.id, comment.author, parse_time(comment.created_at))
    if refusal := orders.obey(decision, command):
        decision.log("info", "command ignored", command=verb, reason=refusal)
    else:
        decision.emit(REACTION_LANE, React(comment.id))


def _offer(decision: Decision, comments: Sequence[Comment]) -> None:
    run = decision.run
    under_way = run.offered | (run.steering.comments if run.steering else {})
    unseen = feed.pending(decision.record, run, comments)
    pending = unseen.without(under_way)
    # One that is on its way stays unheard, as the agent may yet turn it down.
    unheard = (c.id for c in unseen.new if c in pending.new or c.id in run.unheard)
    decision.set_run(unheard=tuple(unheard))
    is_free = run.doing in ("turn", "review", "fix") and not run.steering
    may_steer = is_free and run.unsteerable_step != run.step
    if pending.new and may_steer and len(text := feed.block(pending)) <= _STEER_MAX_CHARS:
        steering = Steering(run.steers + 1, run.step, text, pending.digests())
        decision.set_run(steers=steering.number, steering=steering)


def answered(decision: Decision, number: int, was_heard: bool) -> None:
    run = decision.run
    if not run.steering or run.steering.number != number:
        return
    decision.set_run(
        steering=None, unsteerable_step=run.unsteerable_step if was_heard else run.step
    )
    if was_heard:
        given(decision, run.steering.comments)
    if was_heard and decision.run.unheard:  # More came meanwhile.
        look_again(decision)


def look_again(decision: Decision) -> None:
    decision.set(comments_seen="")
    decision.read_by(decision.now)


def given(decision: Decision, digests: dict[str, str]) -> None:
    run = decision.run
    sessions = {name: (digest, run.session.number) for name, digest in digests.items()}
    decision.set(given=decision.record.given | sessions)
    _acknowledge(decision, (name for name in run.unheard if name in digests))
    decision.set_run(unheard=tuple(name for name in run.unheard if name not in digests))


def _acknowledge(decision: Decision, comment_ids: Iterable[str]) -> None:
    for comment_id in comment_ids:
        decision.emit(REACTION_LANE, React(comment_id))
