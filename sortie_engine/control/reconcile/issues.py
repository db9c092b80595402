"""Reads one issue from the tracker and lets `decide` act on it."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from sortie_engine.control.context import Outdated, WorkflowContext
from sortie_engine.control.metrics import sample
from sortie_engine.control.ports.tracker import TrackerError
from sortie_engine.control.queue.tasks import Task
from sortie_engine.control.reconcile import competitors
from sortie_engine.control.storage.due import Mark
from sortie_engine.core.comments import feed
from sortie_engine.core.effects import TICKET_LANE
from sortie_engine.core.events import (
    CommentsRead,
    CommentsUnreadable,
    Fact,
    IssueGone,
    IssueRead,
    Reread,
    Snapshot,
    Unreadable,
)
from sortie_engine.core.issue import Actor, Comment, state_category
from sortie_engine.core.record import Held, Idle, Queued, Record
from sortie_engine.core.times import SECOND, Millis

_OUTDATED_MAX = 5
_WRITE_TAKES = 2 * SECOND


async def read_if_due(context: WorkflowContext, task: Task) -> None:
    record = await context.tables.record(task.issue_id)
    if _is_about_to_be_written(record, context.clock()):
        return  # The read would be out of date before it ended, and the write brings another.
    async with context.marked(task) as mark:
        if mark or (record.read_at is not None and record.read_at <= context.clock()):
            run = (await reconcile(context, record, mark)).run
            if mark and run and not record.run:
                waited = (run.started_at - mark.at) / SECOND
                context.measure(sample("delivery_to_start_seconds", waited))


def _is_about_to_be_written(record: Record, now: Millis) -> bool:
    write = next((effect for effect in record.outbox if effect.lane == TICKET_LANE), None)
    return write is not None and now < write.made_at + _WRITE_TAKES and not write.failures


async def reconcile(context: WorkflowContext, record: Record, mark: Mark | None = None) -> Record:
    """The record is loaded before the read, or an old snapshot could meet a newer record."""
    issue_id = record.issue_id
    for _ in range(_OUTDATED_MAX):
        author = mark.author if mark else None
        if isinstance(record.phase, Queued) and record.ticket:
            author = record.ticket.author
        expects_comment = bool(mark and mark.is_about_comment and record.commands_from is not None)
        may_start = isinstance(record.phase, Idle | Held | Queued) and not expects_comment
        snapshot, comments, _warmed = await asyncio.gather(
            read(context, issue_id, may_start=may_start),
            _comments(context, issue_id, expects_comment),
            _warm(context, author),
        )
        with suppress(Outdated):
            record = await act_on(context, record, snapshot)
            return (
                await _hear(context, record, comments)
                if isinstance(snapshot, IssueRead)
                else record
            )
        record = await context.tables.record(issue_id)
    return (await context.apply(issue_id, Reread())).record


async def _hear(
    context: WorkflowContext, record: Record, comments: tuple[Comment, ...] | None
) -> Record:
    """After the decision, so that no dispatch waits for comments."""
    # Those read beside the issue may lack one that it counts, so they do not settle the count.
    if comments is not None:
        beside = CommentsRead(comments, record.comments_seen)
        record = (await context.apply(record.issue_id, beside)).record
    if record.ticket and feed.are_unread(record):
        fingerprint = feed.fingerprint(record.ticket)
        comments = await _comments(context, record.issue_id, True)
        event = CommentsUnreadable() if comments is None else CommentsRead(comments, fingerprint)
        record = (await context.apply(record.issue_id, event)).record
    return record


async def _comments(
    context: WorkflowContext, issue_id: str, are_wanted: bool
) -> tuple[Comment, ...] | None:
    with suppress(TrackerError):
        scope = context.workflow.config.comment_feed
        return await context.members.readable_comments(issue_id, scope) if are_wanted else None
    return None


async def act_on(context: WorkflowContext, record: Record, snapshot: Snapshot) -> Record:
    """Raises Outdated."""
    decision = await context.apply(record.issue_id, snapshot, epoch=record.epoch)
    while decision.need and isinstance(snapshot, IssueRead):
        snapshot = await with_fact(context, snapshot, decision.need)
        decision = await context.apply(record.issue_id, snapshot, epoch=record.epoch)
    ticket = decision.record.ticket
    if not ticket or state_category(ticket, context.workflow.config.tracker) == "terminal":
        for blocked in await context.tables.blocked_by(record.issue_id).names():
            await context.apply(blocked, Reread())
    return decision.record


async def read(context: WorkflowContext, issue_id: str, *, may_start: bool = False) -> Snapshot:
    tracker = context.tracker
    try:
        issue = await (tracker.ready_issue if may_start else tracker.issue)(issue_id)
    except TrackerError as fault:
        return _unreadable(context, fault)
    return IssueRead(issue, rival=None if competitors.of(context) else "") if issue else IssueGone()


def _unreadable(context: WorkflowContext, fault: TrackerError) -> Unreadable:
    return Unreadable(context.mask(str(fault)), fault.retry_at)


async def _warm(context: WorkflowContext, author: Actor | None) -> None:
    """Looks the author up beside the read, so that a dispatch waits for one round trip."""
    if author:
        with suppress(TrackerError):
            await context.members.access(author)


async def with_fact(context: WorkflowContext, found: IssueRead, fact: Fact) -> IssueRead:
    try:
        return await _fetch(context, found, fact)
    except TrackerError as fault:
        return replace(found, failure=_unreadable(context, fault))


async def _fetch(context: WorkflowContext, found: IssueRead, fact: Fact) -> IssueRead:
    tracker, issue = context.tracker, found.issue
    match fact:
        case "author":
            return replace(found, author_access=await context.members.access(issue.author))
        case "history":
            return replace(found, history=await context.members.history(issue))
        case "filter":
            issue = replace(issue, in_filter=await tracker.in_filter(issue))
            return replace(found, issue=issue, was_searched=True)
        case "blockers":
            return replace(found, issue=replace(issue, blocked_by=await tracker.blockers(issue)))
        case "comments":
            scope = context.workflow.config.comment_feed
            return replace(found, comments=await context.members.readable_comments(issue.id, scope))
        case "rival":
            return replace(found, rival=await competitors.taker(context, issue.id))
    raise AssertionError(f"a read cannot need {fact}")
