"""One issue as a row of the list that it belongs in."""

from collections.abc import Iterator

from sortie_engine.control.context import WorkflowContext
from sortie_engine.core.comments.status_comment import DOING
from sortie_engine.core.dispatch.budgets import used_sessions
from sortie_engine.core.holds import BUDGET_SETTINGS, PARK_REASONS, Hold, release_advice
from sortie_engine.core.issue import same
from sortie_engine.core.pulls.watch import Tally
from sortie_engine.core.record import Held, Idle, Parked, Queued, Record, Running, Settling
from sortie_engine.core.runs.model import Run, RunSummary
from sortie_engine.core.runs.stages import led_to
from sortie_engine.core.times import Millis
from sortie_engine.operations.views import shapes, stages
from sortie_engine.operations.views.shapes import Json, time
from sortie_engine.workflow.schema import AgentSettings, Config
from sortie_engine.workflow.settings.pulls import UPSTREAM_KINDS, AutoMerge, Fix, Reaction, Watcher

_HELD_LISTS: dict[str, str] = {
    "retry_backoff": "retrying",
    "stage_hop_unconfirmed": "between_stages",
    **dict.fromkeys(BUDGET_SETTINGS, "budget_exhausted"),
}
_PHASE_LISTS = {"running": "running", "settling": "running", "parked": "parked", "queued": "held"}
IN_LINE = Hold("agent_slots_full", "Waiting for its turn.")


def list_of(phase: str, hold_code: str) -> str:
    return _HELD_LISTS.get(hold_code, "held") if phase == "held" else _PHASE_LISTS.get(phase, "")


def lists_with(record: Record) -> list[str]:
    """The state's lists that the issue is in, the one that gives its status first."""
    phase = record.phase
    listed = list_of(phase.kind, phase.hold.code if isinstance(phase, Held) else "")
    belongs = {
        listed: listed,
        "pending_reactions": record.pull.watch,
        "attention": record.needs_a_person,
    }
    return [name for name, is_member in belongs.items() if is_member]


def row(context: WorkflowContext, record: Record, queue_hold: Hold = IN_LINE) -> Json:
    match record.phase:
        case Running(run=run) | Settling(run=run):
            details = _running(context, record, run)
        case Parked(park=park, label_seen=seen):
            details = shapes.route(park.route) | {
                "status_text": PARK_REASONS[park.reason],
                "release_text": release_advice(park.label),
                "reason": park.reason,
                "statement": park.statement,
                "parked_state": park.state,
                "label": park.label,
                "label_applied": seen,
                "parked_at": time(park.since),
            }
        case Held(hold=held, since=since):
            details = _held(context, record, held, since)
        case Queued(since=since):
            details = _held(context, record, queue_hold, since)
        case _ if record.pull.watch:
            pull = shapes.pull_request(record.pull.watch)
            details = {"status_text": "Watching its pull request", "pull_request": pull}
        case _:
            details = {"status_text": "Handed off" if is_handed_off(context, record) else "At rest"}
    return (
        shapes.issue(record)
        | shapes.last_route(record)
        | details
        | {
            "status_text_full": details["status_text"],
            "stage_position": stages.position(context.workflow.config, record),
            "stage_lineage": stages.lineage(record),
        }
    )


def finished(context: WorkflowContext, run: RunSummary) -> Json:
    config = context.workflow.config
    return shapes.run(context.name, run) | {
        "stage_chain": stages.chain_with(config, run.route.rule),
        "stage_target": led_to(config, run) or None,
    }


def is_handed_off(context: WorkflowContext, record: Record) -> bool:
    handoff = context.workflow.config.tracker.handoff_state
    is_there = handoff and record.ticket and same(record.ticket.state, handoff)
    return bool(is_there) and isinstance(record.phase, Idle)


def _feedback(record: Record) -> Json:
    """What on the pull request the run is for, if anything."""
    about = shapes.reaction(record.pull.feedback[0].kind if record.pull.feedback else "")
    if record.pull.feedback and record.pull.watch:
        about["pull_request"] = shapes.pull_request(record.pull.watch)
    return about


def _budgets(agent: AgentSettings, record: Record) -> Json:
    totals = record.budget.totals
    return {
        "used_sessions": used_sessions(record),
        "budget_sessions": agent.max_sessions or None,
        "used_tokens": totals.tokens,
        "budget_tokens": agent.max_tokens or None,
        "used_usd": totals.micro_usd / 1e6,
        "used_usd_complete": shapes.is_cost_complete(record),
        "budget_usd": agent.max_cost_usd or None,
        "unmeasured_sessions": totals.unmeasured_sessions,
    }


def _running(context: WorkflowContext, record: Record, run: Run) -> Json:
    agent = context.workflow.config.agent
    can_stall = agent.stall_timeout_ms > 0 and run.steps.is_prompting
    stall_at = max(run.activity.last_event_at, run.steps.last_prompt_at) + agent.stall_timeout_ms
    turn = (
        f"Turn {run.steps.turn}, using {run.activity.tool}"
        if run.activity.tool
        else f"Turn {run.steps.turn}"
    )
    return shapes.route(run.route) | {
        "status_text": DOING.get(run.steps.doing, turn),
        "dispatch_id": run.id,
        "session_id": run.session.id,
        "configured_model": run.model,
        "attempt": run.cause.attempt or None,
        "trigger": run.cause.trigger,
        **_feedback(record),
        "dispatched_at": time(run.started_at),
        "turn_count": run.steps.turn,
        "last_event": run.activity.last_event,
        "last_event_at": time(run.activity.last_event_at),
        "stall_at": time(stall_at) if can_stall else None,
        "started_at": time(run.started_at),
        "workspace_path": record.workspace.path,
        "ssh_host": record.lease.host if record.lease else record.workspace.host,
        "tokens_measured": run.spend.is_measured,
        **shapes.usage(run.spend),
        "self_review_active": run.steps.doing in ("verify", "review", "fix"),
        "self_review_iteration": run.steps.review.iteration if run.steps.review else 0,
        **_budgets(agent, record),
    }


def _held(context: WorkflowContext, record: Record, held: Hold, since: Millis) -> Json:
    hold = {"reason": held.code, "reason_text": held.text, "held_since": time(since)}
    details: Json = {"status_text": held.text, "hold": hold | {"blockers": record.sync.blockers}}
    if held.code == "retry_backoff" and (retry := record.plan.retry):
        details |= {"attempt": retry.attempt, "due_at": time(retry.due_at), "error": retry.error}
        details |= shapes.route(retry.route) | {"trigger": retry.trigger} | _feedback(record)
    elif held.code == "stage_hop_unconfirmed" and (hop := record.plan.hop):
        details |= {"source_rule": hop.source, "target_rule": hop.target}
        details |= {"target_label": hop.label, "hopped_at": time(hop.at)}
        details |= _route_of(context.workflow.config, hop.target)
    elif held.code in BUDGET_SETTINGS:
        details |= _budgets(context.workflow.config.agent, record)
        details |= {"reason": held.code, "exhausted_at": time(since)}
    return details


def _route_of(config: Config, name: str) -> Json:
    rule = config.rule(name)
    agent = (rule and rule.agent) or config.default_agent
    model = config.agent_settings(agent, rule).get("model", "")
    return {"rule_name": name, "agent_kind": agent, "configured_model": model}


def reactions(context: WorkflowContext, record: Record) -> Iterator[Json]:
    if not (watch := record.pull.watch):
        return
    config = context.workflow.config
    for kind, key, settings in config.reactions.watching():
        tally = watch.tally(kind)
        text = "Needs a person" if tally.escalated_at else "Watching its pull request"
        window = settings.watch_window_ms if isinstance(settings, Reaction) else 0
        yield (
            shapes.issue(record)
            | shapes.last_route(record)
            | {
                "status_text": text,
                "status_text_full": text,
                "stage_position": stages.position(config, record),
                "kind": UPSTREAM_KINDS[kind],
                "config_key": key,
                "pull_request": shapes.pull_request(watch),
                "next_poll_at": time(watch.read_at),
                "used_attempts": tally.runs,
                "max_attempts": _attempts_max(settings),
                "escalated_at": time(tally.escalated_at),
                "watch_ends_at": time(watch.head_moved_at + window) if window else None,
            }
        )


def _attempts_max(settings: Watcher) -> int | None:
    if isinstance(settings, AutoMerge):
        return settings.max_retries or None
    return settings.runs_max if isinstance(settings, Fix) else None


def pull_request_loop(context: WorkflowContext, record: Record) -> Json:
    """What each reaction has done. The tallies end with the watch."""
    loop: Json = {}
    for name, _ in context.workflow.config.reactions.enabled():
        tally = record.pull.watch.tally(name) if record.pull.watch else Tally()
        result = "escalated" if tally.escalated_at else "acted" if tally.runs else "quiet"
        loop[name] = {
            "result": result if record.pull.watch else "unrecorded",
            "continuations": tally.runs,
        }
    return loop
