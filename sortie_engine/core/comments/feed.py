"""Which comments an agent has yet to see."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from sortie_engine.core.comments.commands import parse_command
from sortie_engine.core.issue import Comment, Issue, digest
from sortie_engine.core.record import Record, Run

_EDITED = " (edited; replaces the earlier text)"


@dataclass(frozen=True, slots=True)
class Pending:
    earlier: tuple[Comment, ...] = ()  # Given to an earlier session, but not to this one.
    new: tuple[Comment, ...] = ()
    replacing: frozenset[str] = frozenset()  # The new ones that this session saw before an edit.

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
    earlier, new, replacing = [], [], set()
    answer = run.release.comment_id if run.release else ""  # Handed over even with the feed off.
    for comment in (c for c in comments if run.feed_is_on or c.id == answer):
        given, session = record.given.get(comment.id, ("", 0))
        if comment.marker or ((command := parse_command(comment.body)) and command.is_bare):
            continue
        if given != _digest(comment):
            new.append(comment)
            if session == run.session.number:
                replacing.add(comment.id)
        elif session != run.session.number:
            earlier.append(comment)
    return Pending(tuple(earlier), tuple(new), frozenset(replacing))


def for_prompt(record: Record, run: Run, comments: Iterable[Comment]) -> Pending:
    """A step's answer may be asked for twice, and a comment may be on its way to it by then."""
    return pending(record, run, comments).without(run.steering.comments if run.steering else {})


def block(pending: Pending) -> str:
    parts = []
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


def fingerprint(issue: Issue) -> str:
    """Changes when a comment is added, as far as the issue itself can tell."""
    return issue.updated_at if issue.comment_count is None else str(issue.comment_count)


def are_unread(record: Record) -> bool:
    """Whether comments may have arrived that Sortie has not looked at."""
    ticket = record.ticket
    if not ticket or ticket.is_closed or record.commands_from is None or ticket.comment_count == 0:
        return False
    return not record.comments_seen or fingerprint(ticket) != record.comments_seen
