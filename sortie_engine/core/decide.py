"""The one function through which every change to an issue's record passes."""

from typing import assert_never

from sortie_engine.core import events as on
from sortie_engine.core import outbox
from sortie_engine.core.comments import orders, status_comment, steering
from sortie_engine.core.decision import Decision
from sortie_engine.core.effects import RUNNER_LANE, heads
from sortie_engine.core.pulls import reactions
from sortie_engine.core.record import Queued, Record
from sortie_engine.core.runs import endings, leases, turns
from sortie_engine.core.runs.tool_limits import agent_notifies, agent_writes
from sortie_engine.core.tickets import observe
from sortie_engine.core.times import SECOND, Millis
from sortie_engine.workflow.model import Workflow

# Work that is due starts at once. Its timer only matters if the instance doing it dies.
BACKSTOP: Millis = 10 * SECOND


def decide(record: Record, event: on.Event, workflow: Workflow, now: Millis) -> Decision:
    decision = Decision(record, workflow, now)
    _handle(decision, event)
    if decision.need or decision.refusal:
        return Decision(record, workflow, now, decision.need, decision.refusal)
    status_comment.refresh(decision)
    decision.set(wake_at=_wake_at(decision))
    return decision


def _handle(decision: Decision, event: on.Event) -> None:
    match event:
        case on.Tick():
            leases.check_lease(decision)
            leases.expire_workspace(decision)
        case on.Commanded():
            decision.refusal = orders.obey(decision, event)
        case on.StopRequested():
            endings.stop(decision, event.reason)
        case on.TakeEffect() | on.KeepEffect() | on.EffectEnded():
            outbox.handle(decision, event)
        case on.AgentWrites(run_id=None):
            agent_writes(decision, event)
        case _ if isinstance(event, on.TrackerEvent):
            _handle_news(decision, event)
        case _:
            _handle_call(decision, event)


def _handle_news(decision: Decision, event: on.TrackerEvent) -> None:
    match event:
        case on.IssueRead() | on.IssueGone() | on.Unreadable():
            observe.observe(decision, event)
        case on.Listed():
            observe.listed(decision, event.issue)
        case on.Reread(only_if_queued=True):
            if isinstance(decision.record.phase, Queued):
                decision.read_by(decision.now)
        case on.Reread():
            decision.read_afresh()
        case on.CommentsRead():
            steering.heard(decision, event)
        case on.CommentsUnreadable():
            decision.read_by(decision.now + BACKSTOP)
        case on.RereadPull():
            reactions.look(decision)
        case on.PullRead():
            reactions.seen(decision, event)
        case _:
            assert_never(event)


def _handle_call(decision: Decision, event: on.RunnerEvent) -> None:
    lease = decision.record.lease
    if lease is None or lease.id != event.run_id:
        decision.refusal = "This run is over."
        return
    match event:
        case on.Claimed():
            leases.claim(decision, lease, event.claimant)
        case on.Progressed():
            leases.progress(decision, event.progress, event.spend)
        case on.StepDone():
            leases.progress(decision, event.report.progress, event.spend)
            turns.advance(decision, event)
        case on.Finished():
            leases.finish(decision, event)
        case on.RunnerSuspect():
            leases.probe(decision, lease)
        case on.AgentWrites():
            agent_writes(decision, event)
        case on.AgentNotifies():
            agent_notifies(decision, event.message)
        case _:
            assert_never(event)


def _wake_at(decision: Decision) -> Millis | None:
    record, now = decision.record, decision.now
    times = [record.read_at, *(effect.due_at for effect in heads(record.outbox))]
    times.append(record.watch.read_at if record.watch else None)
    if record.lease and not decision.pending(RUNNER_LANE):
        times.append(record.lease.until)
    wake_at = min(
        (at if at > now else now + BACKSTOP for at in times if at is not None), default=None
    )
    if wake_at and record.wake_at and now < record.wake_at < wake_at:
        return record.wake_at  # Waking early is harmless, and spares a write on each heartbeat.
    return wake_at
