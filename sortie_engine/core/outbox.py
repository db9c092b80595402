"""Claiming effects, and acting on how they ended."""

from dataclasses import replace

from sortie_engine.core.decision import Decision
from sortie_engine.core.effects import (
    TICKET_LANE,
    Effect,
    Label,
    Merge,
    Move,
    Notify,
    ProbeRunner,
    Propose,
    React,
    ShowStatus,
    StartRunner,
    Write,
)
from sortie_engine.core.events import (
    Done,
    EffectEvent,
    Failed,
    KeepEffect,
    Probed,
    Result,
    TakeEffect,
)
from sortie_engine.core.pulls import reactions
from sortie_engine.core.pulls.watch import Watch
from sortie_engine.core.record import Held, StatusComment
from sortie_engine.core.runs import leases, parking, stages
from sortie_engine.core.tickets import own_writes
from sortie_engine.core.times import DAY, MINUTE, SECOND, Millis, backoff
from sortie_engine.protocol import PullRequest
from sortie_engine.workflow.model import COMMENT

CLAIM: Millis = 10 * SECOND
_FAILURES_MAX = {"passing": 300, "needs_operator": 8, "hopeless": 1}  # A day; 2 minutes; none.
_DISPENSABLE_FAILURES_MAX = 3
_WAITS_MAX = 300  # A day alone could have been spent asleep, and so many tries in minutes.


def handle(decision: Decision, event: EffectEvent) -> None:
    if isinstance(event, TakeEffect):
        head = next(iter(decision.pending(event.lane)), None)
        if head and head.due_at <= decision.now:
            due_at = decision.now + CLAIM
            decision.taken = replace(head, due_at=due_at, tries=head.tries + 1, is_claimed=True)
            _update(decision, decision.taken)
            if isinstance(head.action, Move | Label):  # A try that seems to fail may have written.
                own_writes.remember(decision, head.action)
        return
    effect = next((e for e in decision.record.outbox if e.id == event.effect_id), None)
    if effect is None or effect.tries != event.tries:
        decision.refusal = "The claim on this effect has ended."
    elif isinstance(event, KeepEffect):
        _update(decision, replace(effect, due_at=decision.now + CLAIM))
    elif isinstance(event.result, Failed):
        _failed(decision, effect, event.result)
    else:
        faults = {lane: why for lane, why in decision.record.faults.items() if lane != effect.lane}
        decision.set(faults=faults)
        decision.drop(effect)
        _succeeded(decision, effect, event.result)


def _update(decision: Decision, effect: Effect) -> None:
    decision.set(outbox=tuple(effect if e.id == effect.id else e for e in decision.record.outbox))


def _succeeded(decision: Decision, effect: Effect, result: Result) -> None:
    match effect.action, result:
        case StartRunner(), Done(claim_within=claim_within):
            leases.launched(decision, claim_within)
        case ProbeRunner(), Probed() as answer:
            leases.probed(decision, answer)
        case (Move() | Label()) as write, Done():
            _written(decision, write)
        case Move(state=state, purpose=purpose), _:
            decision.log("info", "transition skipped, the issue was moved", target_state=state)
            decision.read_afresh()
            if purpose == "merged":
                reactions.completion_yielded(decision)
        case Propose(branch=branch), Done(pull=PullRequest() as pull):
            decision.set(pull_request=pull)
            decision.log("info", "pull request ready", url=pull.url)
            reactions.begin(decision, Watch(f"{pull.owner}/{pull.repo}", pull.number, branch))
            decision.read_afresh()
        case Merge() as merge, Done(commit=commit):
            reactions.merge_ended(decision, merge, commit)
        case ShowStatus(text=text), Done(comment_id=comment_id):
            decision.set(status_comment=StatusComment(comment_id, text, decision.now))
        case Notify(event=event), _ if effect.lane == COMMENT:
            decision.log("info", "tracker comment posted", lifecycle=event)


def _written(decision: Decision, write: Write) -> None:
    if write.purpose != "park":  # A park is released by what the history shows, not by a read.
        own_writes.expect(decision, write)
    decision.read_afresh()
    if isinstance(write, Move) and write.purpose == "handoff":
        message = "handoff transition succeeded, releasing claim"
        decision.log("info", message, target_state=write.state)
    elif write.purpose == "hop" and decision.record.hop:
        stages.made(decision, decision.record.hop)


def _failed(decision: Decision, effect: Effect, failure: Failed) -> None:
    action = effect.action
    # Being told to wait says nothing about whether the effect can succeed.
    failures = effect.failures + (failure.retry_at <= decision.now)
    limit = _FAILURES_MAX[failure.outlook]
    is_opening_move = isinstance(action, Move) and action.purpose == "start"
    if is_opening_move or isinstance(action, StartRunner | ProbeRunner | React):
        limit = min(limit, _DISPENSABLE_FAILURES_MAX)
    is_put_off_for_ever = effect.tries >= _WAITS_MAX and decision.now >= effect.made_at + DAY
    gives_up = failures >= limit or is_put_off_for_ever
    if not isinstance(action, React):  # Nobody needs to hear of a missing emoji.
        if failures == 1 or gives_up:
            _log_failure(decision, effect, failure.cause, gives_up)
        is_outage = gives_up and isinstance(action, StartRunner) and decision.record.run
        if (gives_up or failure.outlook == "needs_operator") and not is_outage:
            decision.set(faults=decision.record.faults | {effect.lane: failure.cause})
    if gives_up:
        decision.drop(effect)
        if isinstance(action, Move) and failure.outlook == "passing":
            own_writes.expect(decision, action)  # It may have been written all the same.
        _give_up(decision, effect, failure.cause)
    else:
        delay = backoff(failures, first=SECOND, longest=5 * MINUTE)
        due_at = failure.retry_at if failure.retry_at > decision.now else decision.now + delay
        _update(decision, replace(effect, due_at=due_at, failures=failures, is_claimed=False))


def _log_failure(decision: Decision, effect: Effect, cause: str, gives_up: bool) -> None:
    details: dict[str, str] = {}
    match effect.action:
        case Notify(event=event) if effect.lane != COMMENT:
            message = "notification delivery failed"
            details = {"event_type": event, "destination": effect.lane}
        case Notify() | ShowStatus():
            message = "tracker comment failed"
        case Label(purpose="park"):
            message = "park label write failed"
        case Label() | Move():
            message = "tracker write failed"
        case StartRunner() | ProbeRunner():
            message = "launcher call failed"
        case _:
            message = "pull request action failed"
    decision.log(
        "error" if gives_up else "warn", message, error=cause, will_retry=not gives_up, **details
    )


def _give_up(decision: Decision, effect: Effect, cause: str) -> None:
    record = decision.record
    is_waiting = isinstance(record.phase, Held) and record.ticket is not None
    match effect.action:
        case StartRunner():
            leases.lost(decision, cause)
        case ProbeRunner():
            leases.probed(decision, Probed("unknown"))
        case ShowStatus(text=text):
            decision.set(status_comment=replace(record.status_comment, text=text, at=decision.now))
        case Label(purpose="hop") if record.hop and is_waiting:
            stages.not_made(decision, record.hop, "failed")
        case Merge():
            reactions.escalate(decision, "auto_merge")
        case Move(purpose="merged"):
            reactions.escalate(decision, "merge_completion")
        case Move(purpose="handoff") | Propose() if is_waiting:
            decision.drop(*(e for e in decision.pending(TICKET_LANE) if isinstance(e.action, Move)))
            parking.park(decision, "write_failed", cause)  # Or it would run again, to the same end.
    if isinstance(effect.action, Move | Label):
        decision.read_afresh()
