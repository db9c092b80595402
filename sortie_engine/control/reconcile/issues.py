"""Reads one issue from the tracker and lets `decide` act on it."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from sortie_engine.control.context import Outdated, Project
from sortie_engine.control.metrics import sample
from sortie_engine.control.ports.tracker import TrackerError
from sortie_engine.control.queue.tasks import Task
from sortie_engine.control.reconcile import competitors
from sortie_engine.control.storage.tables import Mark
from sortie_engine.core.comments import feed
from sortie_engine.core.effects import TICKET_LANE
from sortie_engine.core.events import (
    Commented,
    CommentsUnreadable,
    Fact,
    Found,
    Gone,
    Reread,
    Snapshot,
    Unreadable,
)
from sortie_engine.core.issue import Actor, Comment, standing
from sortie_engine.core.record import Held, Idle, Queued, Record
from sortie_engine.core.times import SECOND, Millis

_OUTDATED_MAX = 5
_WRITE_TAKES = 2 * SECOND


async def read_if_due(project: Project, task: Task) -> None:
    record = await project.ledger.record(task.issue_id)
    if _is_about_to_be_written(record, project.clock()):
        return  # The read would be out of date before it ended, and the write brings another.
    async with project.marked(task) as mark:
        if mark or (record.read_at is not None and record.read_at <= project.clock()):
            run = (await reconcile(project, record, mark)).run
            if mark and run and not record.run:
                waited = (run.started_at - mark.at) / SECOND
                project.measure(sample("delivery_to_start_seconds", waited))


def _is_about_to_be_written(record: Record, now: Millis) -> bool:
    write = next((effect for effect in record.outbox if effect.lane == TICKET_LANE), None)
    return write is not None and now < write.made_at + _WRITE_TAKES and not write.failures


async def reconcile(project: Project, record: Record, mark: Mark | None = None) -> Record:
    """The record is loaded before the read, or an old snapshot could meet a newer record."""
    issue_id = record.issue_id
    for _ in range(_OUTDATED_MAX):
        author = mark.author if mark else None
        if isinstance(record.phase, Queued) and record.ticket:
            author = record.ticket.author
        expects_comment = bool(mark and mark.is_about_comment and record.commands_from is not None)
        may_start = isinstance(record.phase, Idle | Held | Queued) and not expects_comment
        snapshot, comments, _warmed = await asyncio.gather(
            read(project, issue_id, may_start=may_start),
            _comments(project, issue_id, expects_comment),
            _warm(project, author),
        )
        with suppress(Outdated):
            record = await act_on(project, record, snapshot)
            return await _hear(project, record, comments) if isinstance(snapshot, Found) else record
        record = await project.ledger.record(issue_id)
    return (await project.apply(issue_id, Reread())).record


async def _hear(project: Project, record: Record, comments: tuple[Comment, ...] | None) -> Record:
    """After the decision, so that no dispatch waits for comments."""
    # Those read beside the issue may lack one that it counts, so they do not settle the count.
    if comments is not None:
        beside = Commented(comments, record.comments_seen)
        record = (await project.apply(record.issue_id, beside)).record
    if record.ticket and feed.are_unread(record):
        fingerprint = feed.fingerprint(record.ticket)
        comments = await _comments(project, record.issue_id, True)
        event = CommentsUnreadable() if comments is None else Commented(comments, fingerprint)
        record = (await project.apply(record.issue_id, event)).record
    return record


async def _comments(
    project: Project, issue_id: str, are_wanted: bool
) -> tuple[Comment, ...] | None:
    with suppress(TrackerError):
        scope = project.workflow.config.comment_feed
        return await project.members.readable_comments(issue_id, scope) if are_wanted else None
    return None


async def act_on(project: Project, record: Record, snapshot: Snapshot) -> Record:
    """Raises Outdated."""
    decision = await project.apply(record.issue_id, snapshot, epoch=record.epoch)
    while decision.need and isinstance(snapshot, Found):
        snapshot = await with_fact(project, snapshot, decision.need)
        decision = await project.apply(record.issue_id, snapshot, epoch=record.epoch)
    ticket = decision.record.ticket
    if not ticket or standing(ticket, project.workflow.config.tracker) == "terminal":
        for row in await project.ledger.rows(f"blocks/{record.issue_id}"):
            await project.apply(row.name, Reread())
    return decision.record


async def read(project: Project, issue_id: str, *, may_start: bool = False) -> Snapshot:
    tracker = project.tracker
    try:
        issue = await (tracker.ready_issue if may_start else tracker.issue)(issue_id)
    except TrackerError as fault:
        return _unreadable(project, fault)
    return Found(issue, rival=None if competitors.of(project) else "") if issue else Gone()


def _unreadable(project: Project, fault: TrackerError) -> Unreadable:
    return Unreadable(project.mask(str(fault)), fault.retry_at)


async def _warm(project: Project, author: Actor | None) -> None:
    """Looks the author up beside the read, so that a dispatch waits for one round trip."""
    if author:
        with suppress(TrackerError):
            await project.members.access(author)


async def with_fact(project: Project, found: Found, fact: Fact) -> Found:
    try:
        return await _fetch(project, found, fact)
    except TrackerError as fault:
        return replace(found, failure=_unreadable(project, fault))


async def _fetch(project: Project, found: Found, fact: Fact) -> Found:
    tracker, issue = project.tracker, found.issue
    match fact:
        case "author":
            return replace(found, author_access=await project.members.access(issue.author))
        case "history":
            return replace(found, history=await project.members.history(issue))
        case "filter":
            issue = replace(issue, in_filter=await tracker.in_filter(issue))
            return replace(found, issue=issue, was_searched=True)
        case "blockers":
            return replace(found, issue=replace(issue, blocked_by=await tracker.blockers(issue)))
        case "comments":
            scope = project.workflow.config.comment_feed
            return replace(found, comments=await project.members.readable_comments(issue.id, scope))
        case "rival":
            return replace(found, rival=await competitors.taker(project, issue.id))
    raise AssertionError(f"a read cannot need {fact}")
