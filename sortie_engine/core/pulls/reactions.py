"""The one mechanism behind every reaction: watch a pull request, gather feedback, or escalate."""

from dataclasses import replace
from typing import Any

from sortie_engine.core import notifications
from sortie_engine.core.decision import Decision, Level
from sortie_engine.core.effects import PULL_LANE, Label, Merge, Move, UnlabelPull
from sortie_engine.core.events import PullRead
from sortie_engine.core.issue import same
from sortie_engine.core.pulls.model import PullFacts
from sortie_engine.core.pulls.rules import CLEAR, RULES, command_label, may_merge
from sortie_engine.core.pulls.watch import Feedback, Tally, Watch
from sortie_engine.core.record import Held, Idle, Queued
from sortie_engine.core.times import MINUTE, SECOND, Millis, backoff
from sortie_engine.workflow.forge import POLL_MIN_MS
from sortie_engine.workflow.settings.pulls import FeedbackKind, Reaction

_HANDLED_KEPT = 500
_SECOND_LOOKS = 6
_PAUSE = 10 * SECOND


def _watch(decision: Decision) -> Watch:
    assert decision.record.watch is not None
    return decision.record.watch


def _set(decision: Decision, **changes: Any) -> None:
    decision.set(watch=replace(_watch(decision), **changes))


def _set_tally(decision: Decision, kind: str, **changes: Any) -> None:
    watch = _watch(decision)
    _set(decision, tallies=watch.tallies | {kind: replace(watch.tally(kind), **changes)})


def _read_by(decision: Decision, at: Millis) -> None:
    planned = _watch(decision).read_at
    _set(decision, read_at=at if planned is None else min(at, planned))


def begin(decision: Decision, watch: Watch) -> None:
    known = decision.record.watch
    is_known = known and (known.repo.lower(), known.number) == (watch.repo.lower(), watch.number)
    if not is_known and any(decision.config.reactions.enabled()):
        decision.set(watch=replace(watch, head_moved_at=decision.now))
    look(decision)


def look(decision: Decision) -> None:
    if watch := decision.record.watch:
        _set(decision, read_at=decision.now, epoch=watch.epoch + 1)


def start_over(decision: Decision) -> None:
    """A person has taken the issue in hand, so each reaction gets its tries back."""
    if watch := decision.record.watch:
        fresh = {kind: Tally(handled=tally.handled) for kind, tally in watch.tallies.items()}
        _set(decision, tallies=fresh)


def seen(decision: Decision, event: PullRead) -> None:
    watch = decision.record.watch
    if not watch or (watch.repo, watch.number) != (event.repo, event.number):
        return
    if watch.epoch == event.epoch:
        _set(decision, read_at=None)
    if event.failure:
        delay = backoff(watch.failures + 1, first=SECOND, longest=5 * MINUTE)
        retry_at = max(decision.now + delay, event.failure.retry_at)
        _set(decision, failures=watch.failures + 1, read_at=retry_at)
        level: Level = "debug" if watch.failures else "warn"
        decision.log(level, "pull request read failed", error=event.failure.cause)
    elif not event.facts or event.facts.pull.state == "closed":
        decision.log("info", "pull request closed, watch ended", pull_request=watch.number)
        decision.set(watch=None)
    else:
        _note(decision, event.facts)
        if _is_at_rest(decision):
            _react(decision, event.facts)


def _note(decision: Decision, facts: PullFacts) -> None:
    watch, pull = _watch(decision), facts.pull
    has_moved = pull.head_sha != watch.head_sha
    # No delivery says that the forge has worked out a conflict, and one for a new head's checks
    # may have come before we listened for it.
    is_unsure = has_moved or (pull.state == "open" and pull.mergeability == "unknown")
    earlier_looks = 0 if has_moved else watch.failures
    looks = earlier_looks + 1 if is_unsure else 0
    moved_at = decision.now if has_moved else watch.head_moved_at
    _set(
        decision,
        url=pull.url,
        head_sha=pull.head_sha,
        head_moved_at=moved_at,
        base_branch=pull.base_branch,
        failures=looks,
    )
    if 0 < looks <= _SECOND_LOOKS:
        _read_by(decision, decision.now + backoff(looks, first=SECOND, longest=MINUTE))
    intervals = (settings.poll_interval_ms for _, settings in decision.config.reactions.enabled())
    if interval := min(filter(None, intervals), default=0):
        _read_by(decision, decision.now + max(interval, POLL_MIN_MS))


def _is_at_rest(decision: Decision) -> bool:
    """Handed off, with no run under way. The end of a run brings another look."""
    record = decision.record
    if not record.ticket or not same(record.ticket.state, decision.config.tracker.handoff_state):
        return False
    is_gathering = bool(record.feedback) and not record.retry
    return isinstance(record.phase, (Idle, Held, Queued) if is_gathering else Idle)


def _active(decision: Decision) -> set[str]:
    since = _watch(decision).head_moved_at
    return {
        name
        for name, settings in decision.config.reactions.enabled()
        if not 0 < getattr(settings, "watch_window_ms", 0) <= decision.now - since
    }


def _react(decision: Decision, facts: PullFacts) -> None:
    active, reactions = _active(decision), decision.config.reactions
    if facts.pull.state == "merged":
        _merged(decision, "merge_completion" in active)
        return
    if not active:
        decision.log("warn", "pull request watch ended by watch_window_ms")
        decision.set(watch=None)
        return
    found = []
    for kind, (block, rule) in RULES.items():
        finding = rule(facts, _watch(decision), reactions) if block in active else None
        handled = _watch(decision).tally(kind).handled
        if finding == CLEAR:
            _clear(decision, kind)
        elif isinstance(finding, Feedback) and finding.keys[0] not in handled:
            found.append(finding)
    _gather(decision, found)
    is_quiet = not found and not decision.record.feedback and not decision.pending(PULL_LANE)
    if is_quiet and "auto_merge" in active and may_merge(facts, _watch(decision), reactions):
        _merge(decision, facts)


def _gather(decision: Decision, found: list[Feedback]) -> None:
    pending = {item.kind for item in decision.record.feedback}
    # A review changes nothing and a fix does, so they never share a run.
    is_review = (pending or {item.kind for item in found}) == {"label_review"}
    found = [f for f in found if f.kind not in pending and (f.kind == "label_review") == is_review]
    if found and not pending and (due := min(f.not_before for f in found)) > decision.now:
        _read_by(decision, due)
        return
    for item in found:
        _accept(decision, item)


def _accept(decision: Decision, item: Feedback) -> None:
    watch, reactions = _watch(decision), decision.config.reactions
    settings, tally = reactions.fix(item.kind), watch.tally(item.kind)
    if settings and (tally.escalated_at or tally.runs >= settings.runs_max):
        escalate(decision, item.kind)
        return
    handled = (*tally.handled, *item.keys)[-_HANDLED_KEPT:]
    _set_tally(decision, item.kind, runs=tally.runs + 1, handled=handled)
    item = replace(item, needs_triage=bool(settings and settings.triage))
    decision.set(feedback=(*decision.record.feedback, item))
    decision.log("info", "pull request feedback received", reaction_kind=item.kind)
    decision.read_afresh()
    if item.kind not in ("ci_failure", "bot_review", "merge_conflicts"):
        decision.set(unattended=())  # A member asked for it.
    if label := command_label(item.kind, reactions):
        decision.emit(PULL_LANE, UnlabelPull(watch.repo, watch.number, label))


def triaged(decision: Decision, disposition: str) -> None:
    item = next((item for item in decision.record.feedback if item.needs_triage), None)
    if item is None:
        return
    decision.log("info", "triage finished", reaction_kind=item.kind, disposition=disposition)
    others = tuple(other for other in decision.record.feedback if other is not item)
    if disposition not in ("handled", "escalate"):
        decision.set(feedback=(*others, replace(item, needs_triage=False)))
        return
    decision.set(feedback=others)
    if watch := decision.record.watch:
        _set_tally(decision, item.kind, runs=max(watch.tally(item.kind).runs - 1, 0))
        look(decision)
        if disposition == "escalate":
            escalate(decision, item.kind)


def escalate(decision: Decision, kind: str) -> None:
    settings: Reaction = getattr(decision.config.reactions, kind)
    if not decision.record.watch or (tally := _watch(decision).tally(kind)).escalated_at:
        return
    _set_tally(decision, kind, escalated_at=decision.now)
    decision.log("warn", "reaction escalated", reaction_kind=kind, attempts=tally.runs)
    notifications.escalated(decision, kind, _watch(decision))
    if settings.escalation == "label":
        decision.write(Label(settings.escalation_label, present=True, purpose="escalation"))


def _clear(decision: Decision, kind: FeedbackKind) -> None:
    watch, reactions = _watch(decision), decision.config.reactions
    if (tally := watch.tally(kind)).runs or tally.escalated_at:
        _set_tally(decision, kind, runs=0, escalated_at=0)
    standing = [
        getattr(reactions, k) for k, t in _watch(decision).tallies.items() if t.escalated_at
    ]
    settings: Reaction | None = reactions.fix(kind) if tally.escalated_at else None
    if settings and settings.escalation == "label":
        label = settings.escalation_label
        if not any(same(other.escalation_label, label) for other in standing):
            decision.write(Label(label, present=False, purpose="tidy"))


def _merge(decision: Decision, facts: PullFacts) -> None:
    watch, settings = _watch(decision), decision.config.reactions.auto_merge
    tally = watch.tally("auto_merge")
    if tally.escalated_at or decision.ticket.has_label(decision.config.parking_label):
        return
    if 0 < settings.max_retries <= tally.runs and facts.pull.head_sha in tally.handled:
        escalate(decision, "auto_merge")
        return
    runs = tally.runs + 1 if facts.pull.head_sha in tally.handled else 1
    _set_tally(decision, "auto_merge", runs=runs, handled=(facts.pull.head_sha,))
    branch = watch.own_branch if settings.delete_branch else ""
    decision.emit(
        PULL_LANE, Merge(watch.repo, watch.number, facts.pull.head_sha, settings.strategy, branch)
    )


def merge_ended(decision: Decision, merge: Merge, commit: str) -> None:
    if commit:
        decision.log("info", "pull request merged", pull_request=merge.number)
        notifications.merged(decision, merge, commit)
        look(decision)
    elif decision.record.watch:
        _read_by(decision, decision.now + _PAUSE)


def _merged(decision: Decision, completes: bool) -> None:
    decision.set(feedback=())
    if not isinstance(decision.record.phase, Idle):
        decision.read_afresh()
    if completes and not _watch(decision).tally("merge_completion").runs:
        # The watch stays until the issue is seen to be terminal, in case this must be escalated.
        _set_tally(decision, "merge_completion", runs=1)
        target = decision.config.reactions.merge_completion.target_state
        decision.write(Move(target, expected=decision.ticket.state, purpose="merged"))
    elif not completes:
        decision.set(watch=None)


def completion_yielded(decision: Decision) -> None:
    """The move that it saw may have been a lagging read. If so, a later look tries again."""
    if decision.record.watch:
        _set_tally(decision, "merge_completion", runs=0)
        _read_by(decision, decision.now + _PAUSE)
