"""Chooses the attached files that an agent may have: those that go with a text that it may read.

Unless there is such a file, this makes no request to the tracker.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.ports.attachments import Attachments, Place
from sortie_engine.control.ports.tracker import TrackerError
from sortie_engine.core.issue import Actor, Attachment, Comment, Issue
from sortie_engine.core.pulls.rules import OWN
from sortie_engine.core.record import Record
from sortie_engine.core.times import SECOND, Millis, parse_time

_LINK = re.compile(
    r"(?:\[(?P<label>[^\[\]\n]{0,200}+))?\]\(<?(?P<target>[^\s()<>]++)"
    r"|(?:\]: *+|\b(?:src|href)=[\"']|(?=https?://))(?P<other>[^\s()<>\[\]\"'`]++)"
)
_LINK_MAX_CHARS = 2000
_NEVER = 2**63


@dataclass(frozen=True, slots=True)
class Found:
    file: Attachment
    place: Place
    by: str  # The login of who attached it, or else of who wrote the text.
    repo: str = ""  # Set for a file on the forge.
    is_linked: bool = False


@dataclass(frozen=True, slots=True)
class Choice:
    found: tuple[Found, ...] = ()
    withheld: tuple[Attachment, ...] = ()  # They are restricted, or no member vouches for them.


def _linked(attachments: Attachments | None, text: str, place: Place, by: str) -> Iterator[Found]:
    if not attachments:
        return
    for found in _LINK.finditer(text):
        link = found["target"] or found["other"].rstrip(".,;:!?")
        if len(link) <= _LINK_MAX_CHARS and (source := attachments.source_of(link)):
            last, label = source.rpartition("/")[2], found["label"]
            name = last if "." in last else label or "file"
            yield Found(Attachment(source, name), place, by, is_linked=True)


async def _is_trusted(context: WorkflowContext, actor: Actor) -> bool:
    """Whoever the workflow names is trusted like a member."""
    feed = context.workflow.config.comment_feed
    if actor.login in feed.exclude_authors:
        return False
    with suppress(TrackerError):
        return actor.login in feed.include_authors or (
            not actor.is_bot and await context.members.access(actor) == "write"
        )
    return False


async def of_issue(context: WorkflowContext, record: Record, issue: Issue) -> Choice:
    """The files of the approved text, and those beside it that a member attached or approved."""
    place, author = Place("description", issue.id), issue.author
    found = list(_linked(context.tracker.attachments(), issue.description, place, author.login))
    withheld, cutoff, restricted = [], None, await _restricted(context, issue)
    for file in reversed(issue.attachments):
        by = file.author or author  # Where the tracker does not say, only a member can add more.
        if by.login != author.login:
            is_allowed = await _is_trusted(context, by)
        else:
            cutoff = await _authors_cutoff(context, record, issue) if cutoff is None else cutoff
            is_allowed = cutoff == _NEVER or _was_attached_before(file, cutoff)
        if is_allowed and file.source not in restricted:
            found.append(Found(file, place, by.login))
        else:
            withheld.append(file)
    return Choice(tuple(found), tuple(withheld))


def _was_attached_before(file: Attachment, at: Millis) -> bool:
    return bool(file.attached_at) and parse_time(file.attached_at) < at


async def _restricted(context: WorkflowContext, issue: Issue) -> set[str]:
    """If the tracker cannot be asked, every file counts as restricted until the next prompt."""
    if issue.attachments and (attachments := context.tracker.attachments()):
        with suppress(TrackerError):
            return await attachments.restricted(issue)
    return {file.source for file in issue.attachments}


async def _authors_cutoff(context: WorkflowContext, record: Record, issue: Issue) -> Millis:
    """From when on the files of the issue's author do not count. For an outsider: the approval.

    The approval is of the text alone, and stands when a file is added, so its time decides.
    """
    with suppress(TrackerError):
        is_open = context.workflow.config.trust.triggers == "anyone"
        if is_open or await context.members.access(issue.author) == "write":
            return _NEVER
        changes = (*record.trust.commanded, *(await context.members.history(issue)).changes)
        return next((c.at for c in changes if c.id == record.trust.approval.basis), 0)
    return 0


async def of_comments(
    context: WorkflowContext, issue_id: str, comments: Iterable[Comment]
) -> Choice:
    """The files of comments that came from `readable_comments`.

    Sortie's own have none, or an agent could have any file fetched by posting a link to it.
    """
    found, withheld, attachments = list[Found](), [], context.tracker.attachments()
    is_open = context.workflow.config.comment_feed.authors == "all"
    for comment in (comment for comment in comments if not comment.marker):
        place, author = Place("comment", issue_id, comment.id), comment.author
        found += _linked(attachments, comment.body, place, author.login)
        for file in comment.attachments:
            by = file.author or author
            # A member may have passed an outsider's comment on, as it was when they read it.
            is_part = is_open or _was_attached_before(file, parse_time(comment.created_at) + SECOND)
            if (by.login == author.login and is_part) or await _is_trusted(context, by):
                found.append(Found(file, place, by.login))
            else:
                withheld.append(file)
    return Choice(tuple(found), tuple(withheld))


def of_feedback(context: WorkflowContext, record: Record) -> Choice:
    """The files that are linked in the review comments that the run is to deal with."""
    found, watch = list[Found](), record.pull.watch
    for remark, by, text in _remarks([item.subject for item in record.pull.feedback]):
        if watch and context.forge:
            place = Place("remark", str(watch.number), remark)
            linked = _linked(context.forge.attachments(watch.repo), text, place, by)
            found += (replace(each, repo=watch.repo) for each in linked)
    return Choice(tuple(found))


def _remarks(subject: object) -> Iterator[tuple[str, str, str]]:
    """The id, the author and the text of each review comment in a `Feedback.subject`."""
    match subject:
        case {"id": str(remark), "reviewer": str(by), "body": str(text), **rest}:
            yield remark, by, text
            yield from _remarks(rest.get("thread"))
        case {"id": str(remark), "author": str(by), "body": str(text)} if by != OWN:
            yield remark, by, text
        case {"comments": list(parts)} | [*parts]:
            for part in parts:
                yield from _remarks(part)
