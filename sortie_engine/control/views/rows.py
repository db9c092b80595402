"""One issue as a row of the list that it belongs in."""

from collections.abc import Iterator

from sortie_engine.control.project import Project
from sortie_engine.control.views import shapes, stages
from sortie_engine.control.views.shapes import Json, time
from sortie_engine.core.holds import BUDGET_SETTINGS, PARK_REASONS, Hold, release_advice
from sortie_engine.core.issue import same
from sortie_engine.core.record import (
    Held,
    Idle,
    Parked,
    Queued,
    Record,
    Run,
    Running,
    RunSummary,
    Settling,
)
from sortie_engine.core.status_comment import DOING
from sortie_engine.core.times import Millis
from sortie_engine.core.watch import Tally
from sortie_engine.workflow.pull_settings import Fix

_HELD_LISTS = {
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
    watched = ["pending_reactions"] * bool(record.watch)
    return [listed] * bool(listed) + watched + ["attention"] * record.needs_a_person


def row(project: Project, record: Record, queue_hold: Hold = IN_LINE) -> Json:
    match record.phase:
        case Running(run=run) | Settling(run=run):
            details = _running(project, record, run)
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
            details = _held(project, record, held, since)
        case Queued(since=since):
            details = _held(project, record, queue_hold, since)
        case _ if record.watch:
            pull = shapes.pull_request(record.watch)
            details = {"status_text": "Watching its pull request", "pull_request": pull}
        case _:
            details = {"status_text": "Handed off" if is_handed_off(project, record) else "At rest"}
    return (
        shapes.issue(record)
        | details
        | {
            "status_text_full": details["status_text"],
            "stage_position": stages.position(project.workflow.config, record),
            "stage_lineage": stages.lineage(record),
        }
    )


def finished(project: Project, run: RunSummary) -> Json:
    config = project.workflow.config
    return shapes.run(project.name, run) | {
        "reaction_kind": _reaction_kind(run.trigger),
        "stage_chain": stages.chain_with(config, run.route.rule),
        "stage_target": stages.target(config, run) or None,
    }


def _reaction_kind(trigger: str) -> str | None:
    return trigger if trigger in stages.REACTION_KINDS else None


def is_handed_off(project: Project, record: Record) -> bool:
    handoff = project.workflow.config.tracker.handoff_state
    is_there = handoff and record.ticket and same(record.ticket.state, handoff)
    return bool(is_there) and isinstance(record.phase, Idle)


def _running(project: Project, record: Record, run: Run) -> Json:
    agent = project.workflow.config.agent
    return shapes.route(run.route) | {
        "status_text": DOING.get(run.doing)
        or f"Turn {run.turn}" + f", using {run.tool}" * bool(run.tool),
        "dispatch_id": run.id,
        "session_id": run.session.id,
        "configured_model": run.model,
        "attempt": run.attempt or None,
        "trigger": run.trigger,
        "reaction_kind": _reaction_kind(run.trigger),
        "dispatched_at": time(run.started_at),
        "turn_count": run.turn,
        "last_event": run.last_event,
        "last_event_at": time(run.last_event_at),
        "started_at": time(run.started_at),
        "workspace_path": record.workspace,
        "ssh_host": record.lease.host if record.lease else record.host,
        "tokens_measured": run.spend.is_measured,
        **shapes.usage(run.spend),
        "self_review_active": run.doing in ("verify", "review", "fix"),
        "self_review_iteration": run.review.iteration if run.review else 0,
        "used_sessions": record.totals.sessions,
        "budget_sessions": agent.max_sessions,
        "used_tokens": record.totals.tokens,
        "budget_tokens": agent.max_tokens,
    }


def _held(project: Project, record: Record, held: Hold, since: Millis) -> Json:
    hold = {"reason": held.code, "reason_text": held.text, "held_since": time(since)}
    details: Json = {"status_text": held.text, "hold": hold | {"blockers": record.blockers}}
    totals, agent = record.totals, project.workflow.config.agent
    if held.code == "retry_backoff" and (retry := record.retry):
        details |= {"attempt": retry.attempt, "due_at": time(retry.due_at), "error": retry.error}
        details |= shapes.route(retry.route) | {"trigger": retry.trigger}
    elif held.code == "stage_hop_unconfirmed" and (hop := record.hop):
        details |= {"source_rule": hop.source, "target_rule": hop.target}
        details |= {"target_label": hop.label, "hopped_at": time(hop.at)}
    elif held.code in BUDGET_SETTINGS:
        details |= {
            "reason": held.code,
            "used_sessions": totals.sessions,
            "budget_sessions": agent.max_sessions,
            "used_tokens": totals.tokens,
            "budget_tokens": agent.max_tokens,
            "used_usd": totals.micro_usd / 1e6,
            "used_usd_complete": not (totals.unpriced_sessions or totals.unmeasured_sessions),
            "budget_usd": agent.max_cost_usd,
            "unmeasured_sessions": totals.unmeasured_sessions,
            "exhausted_at": time(since),
        }
    return details


def reactions(project: Project, record: Record) -> Iterator[Json]:
    if not (watch := record.watch):
        return
    for name, settings in project.workflow.config.reactions.enabled():
        tally = watch.tally(name)
        yield shapes.issue(record) | {
            "status_text": "Needs a person" if tally.escalated_at else "Watching its pull request",
            "kind": name,
            "config_key": name,
            "pull_request": shapes.pull_request(watch),
            "next_poll_at": time(watch.read_at),
            "used_attempts": tally.runs,
            "max_attempts": settings.runs_max if isinstance(settings, Fix) else None,
            "escalated_at": time(tally.escalated_at),
        }


def pull_request_loop(project: Project, record: Record) -> Json:
    """What each reaction has done. The tallies end with the watch."""
    loop: Json = {}
    for name, _ in project.workflow.config.reactions.enabled():
        tally = record.watch.tally(name) if record.watch else Tally()
        result = "escalated" if tally.escalated_at else "acted" if tally.runs else "quiet"
        loop[name] = {
            "result": result if record.watch else "unrecorded",
            "continuations": tally.runs,
        }
    return loop
