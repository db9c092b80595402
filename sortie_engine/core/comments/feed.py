"""Which comments an agent has yet to see."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from sortie_engine.core.comments.log import FEED_MAX_COMMENTS
from sortie_engine.core.comments.meaning import may_address, meaning_of
from sortie_engine.core.issue import Comment, digest
from sortie_engine.core.record import Record
from sortie_engine.core.runs.model import Run

_FEED_MAX_CHARS = 200_000
_FETCH_THEM = "The tool `tracker_api` can fetch them."
_EDITED = " (edited; replaces the earlier text)"


@dataclass(frozen=True, slots=True)
class Pending:
    """Comments that a session has yet to be given."""

    earlier: tuple[Comment, ...] = ()  # Given to an earlier session, but not to this one.
    new: tuple[Comment, ...] = ()
    replacing: frozenset[str] = frozenset()  # The new ones that this session saw before an edit.
    left_out: int = 0  # How many older ones the thread has.

    def __bool__(self) -> bool:
        return bool(self.earlier or self.new)

    def without(self, digests: Mapping[str, str]) -> "Pending":
        earlier, new = (
            tuple(comment for comment in group if digests.get(comment.id) != _digest(comment))
            for group in (self.earlier, self.new)
        )
        return replace(self, earlier=earlier, new=new)

    def digests(self) -> dict[str, str]:
        return {comment.id: _digest(comment) for comment in self.earlier + self.new}


def _digest(comment: Comment) -> str:
    return digest(comment.body)[:12]


def pending(record: Record, run: Run, comments: Iterable[Comment]) -> Pending:
    """The comments that the run's session has not been given, among the newest of the thread."""
    answer = run.cause.release.comment_id if run.cause.release else ""
    asked = (answer, *record.conversation.asked_in)  # Even with the feed off.
    thread = [c for c in comments if (run.feed_is_on or c.id in asked) and _is_for_the_agent(c)]
    left_out = thread[: len(thread) - len(newest := newest_of(thread))]
    earlier, new, replacing = [], [], set()
    for comment in newest:
        given, session = record.comments.delivered.get(comment.id, ("", 0))
        if given != _digest(comment):
            new.append(comment)
            if session == run.session.number:
                replacing.add(comment.id)
        elif session != run.session.number:
            earlier.append(comment)
    is_all_unseen = len(earlier) + len(new) == len(newest)  # Otherwise it has been told of them.
    return Pending(tuple(earlier), tuple(new), frozenset(replacing), len(left_out) * is_all_unseen)


def _is_for_the_agent(comment: Comment) -> bool:
    """Sortie's own comments are not, and nor is one that holds only a command."""
    return not comment.marker and not (
        may_address(comment.body, ()) and meaning_of(comment.body).is_bare
    )


def newest_of(thread: Sequence[Comment]) -> Sequence[Comment]:
    """As many as a prompt has room for, and always the last."""
    newest = thread[-FEED_MAX_COMMENTS:]
    sizes = accumulate(len(comment.body) for comment in reversed(newest))
    return newest[-max(1, sum(size <= _FEED_MAX_CHARS for size in sizes)) :]


def for_prompt(record: Record, run: Run, comments: Iterable[Comment]) -> Pending:
    """The pending comments, less any on their way into the turn: a prompt may be asked twice."""
    steering = run.inbox.steering
    return pending(record, run, comments).without(steering.comments if steering else {})


def block(pending: Pending) -> str:
    """The comments as a part of a prompt."""
    parts = []
    if pending and pending.left_out:
        parts.append(
            f"{pending.left_out} older comments on the issue are not shown here. {_FETCH_THEM}"
        )
    for heading, comments in (
        ("## Issue comments from earlier agent sessions", pending.earlier),
        ("## New issue comments", pending.new),
    ):
        if comments:
            parts.append(heading)
        for comment in comments:
            edited = _EDITED if comment.id in pending.replacing else ""
            # As a JSON string with "<" escaped, a body cannot close the tag or forge a heading.
            body = json.dumps(comment.body, ensure_ascii=False).replace("<", "\\u003c")
            title = f"### {comment.author.login}, {comment.created_at}{edited}"
            parts.append(f"{title}\n<issue_comment>\n{body}\n</issue_comment>")
    return "\n\n".join(parts)
