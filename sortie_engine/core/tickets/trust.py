"""Who may start a run, and what counts as a person's gesture."""

from dataclasses import replace
from itertools import takewhile

from sortie_engine.core.decision import Decision
from sortie_engine.core.effects import Label, Move, Write
from sortie_engine.core.events import History, IssueRead
from sortie_engine.core.issue import Access, Actor, Change, Comment, Issue, among, same
from sortie_engine.core.record import Approval, Record
from sortie_engine.core.tickets.markup import visible_text
from sortie_engine.core.times import MINUTE, SECOND
from sortie_engine.workflow.checks.tracker import state_names
from sortie_engine.workflow.schema import CommentFeed, Config
from sortie_engine.workflow.settings.pulls import FORGES

CLOCK_SKEW_MAX = 5 * MINUTE  # Between this machine and the tracker.
_MOVE_TAKES_MAX = 5 * SECOND


def approve(decision: Decision, found: IssueRead) -> bool:
    """Whether an agent may work from the issue's present text. May ask for a fact."""
    if found.author_access is None:
        decision.need = "author"
        return False
    if is_approved(decision.record, found, decision.config):
        return True
    if found.history is None:
        decision.need = "history"
        return False
    basis = approval_basis(decision.record, found.history, decision.config)
    if basis:
        decision.set(approval=Approval(basis, found.issue.text_digest))
    return bool(basis)


def is_approved(record: Record, found: IssueRead, config: Config) -> bool:
    return (
        config.trust.triggers == "anyone"
        or found.author_access == "write"
        or record.approval.text_digest == found.issue.text_digest
    )


def approval_basis(record: Record, history: History, config: Config) -> str:
    """The change that vouches for the present text, unless it has vouched for another already."""
    basis = ""
    for change in by_others(record, history, config):
        trusted = _is_trusted(change.actor)
        if change.kind == "edited":
            basis = change.id if trusted and basis else ""
        elif activates(change, config):
            basis = change.id if trusted else ""
    return "" if basis == record.approval.basis else basis


def activates(change: Change, config: Config) -> bool:
    tracker = config.tracker
    if change.kind == "unlabeled":
        states = (tracker.handoff_state or "", *tracker.terminal_states)
        return same(change.value, config.parking_label) or (
            _states_are_labels(config) and among(change.value, states)
        )
    return change.kind == "reopened" or _enters(change, tracker.active_states, config)


def _states_are_labels(config: Config) -> bool:
    """Elsewhere a label means nothing, even if it is named like a state."""
    return config.tracker.kind in FORGES


def _enters(change: Change, states: tuple[str, ...], config: Config) -> bool:
    is_move = change.kind == "moved" or (change.kind == "labeled" and _states_are_labels(config))
    return is_move and among(change.value, states)


def gestures(record: Record, history: History, config: Config) -> list[Change]:
    """The changes by which a person with the right to do so has asked for work."""
    anyone = config.trust.triggers == "anyone"
    return [
        change
        for change in by_others(record, history, config)
        if activates(change, config)
        and (_is_trusted(change.actor) or (anyone and change.actor and not change.actor.is_bot))
    ]


def by_others(record: Record, history: History, config: Config) -> list[Change]:
    """The history without Sortie's writes, and with the commands that people gave.

    Operators often share their account with Sortie, so the actor does not tell. Each write that
    we remember cancels the one matching change nearest to it in time.
    """
    changes = list(history.changes)
    for write, at in record.own_writes:
        near = (
            c for c in changes if _records(c, write, config) and abs(c.at - at) <= CLOCK_SKEW_MAX
        )
        if nearest := sorted((abs(change.at - at), changes.index(change)) for change in near):
            own = changes.pop(index := nearest[0][1])
            if isinstance(write, Move):
                changes[index:] = _without_rest_of(own, changes[index:], config)
    return sorted([*changes, *record.commanded], key=lambda change: change.at)


def _without_rest_of(move: Change, later: list[Change], config: Config) -> list[Change]:
    """Where states are labels, a move goes on to remove the others, and may reopen the issue.

    A removal can take another try, much later, so only the next move ends the search for them.
    """
    states = tuple(state_names(config.tracker))

    def is_step(change: Change) -> bool:
        if change.kind == "reopened":
            return change.at - move.at <= _MOVE_TAKES_MAX
        is_another_state = among(change.value, states) and not same(change.value, move.value)
        return change.kind == "unlabeled" and is_another_state

    ours = list(takewhile(lambda change: not _enters(change, states, config), later))
    return [c for c in ours if not (c.actor == move.actor and is_step(c))] + later[len(ours) :]


def _records(change: Change, write: Write, config: Config) -> bool:
    if isinstance(write, Label):
        kind = "labeled" if write.present else "unlabeled"
        return change.kind == kind and same(change.value, write.label)
    return _enters(change, (write.state,), config)


def _is_trusted(actor: Actor | None) -> bool:
    return actor is not None and not actor.is_bot and actor.access in ("triage", "write")


def as_read_by_agents(issue: Issue, author_access: Access | None) -> Issue:
    if author_access == "write":
        return issue
    return replace(
        issue,
        title=visible_text(issue.title),
        description=visible_text(issue.description),
        branch_name="",
    )


def comment_as_read_by_agents(comment: Comment, feed: CommentFeed) -> Comment | None:
    """None if its author is out of scope. The author's access must have been looked up."""
    author = comment.author
    is_member = author.access == "write" and not author.is_bot
    is_listed = author.login in feed.include_authors or feed.authors == "all"
    if author.login in feed.exclude_authors or not (is_member or is_listed):
        return None
    return comment if is_member else replace(comment, body=visible_text(comment.body))
