"""The path that an issue has taken through its stages, and what runs or follows now."""

from sortie_engine.core.dispatch.model import StageResult
from sortie_engine.core.record import Parked, Record, Running, Settling
from sortie_engine.core.runs.stage_prompts import earlier_results
from sortie_engine.core.runs.stages import next_stage
from sortie_engine.operations.answers.issue import FinishedStage, StagePath
from sortie_engine.operations.views import stages
from sortie_engine.workflow.schema import Config
from sortie_engine.workflow.settings.dispatch import Rule


def of(config: Config, record: Record) -> StagePath | None:
    """A path that has ended is shown until the next one begins."""
    current = _stage_under_way(record)
    path = earlier_results(record) if current else record.plan.path
    if not path and not stages.chain_with(config, current):
        return None
    parked = _parked_for_approval(record)
    return {
        "stages": [
            _finished(config, result, parked if number == len(path) else None)
            for number, result in enumerate(path, 1)
        ],
        "current": current or None,
        "now_text": _now(config, record, current),
    }


def after_last_result(config: Config, record: Record) -> Rule | None:
    """The stage to which the last result leads, by the workflow as it is now."""
    path = record.plan.path
    return next_stage(config, path[-1].route, path[-1].outcome) if path else None


def _stage_under_way(record: Record) -> str:
    """A run for feedback on the pull request has a stage's rule, but is no step of the chain."""
    phase = record.phase
    if isinstance(phase, Running | Settling):
        is_a_step = phase.run.cause.ending == "next_stage"
    else:
        is_a_step = not record.pull.feedback
    return stages.current_rule(record) if is_a_step else ""


def _parked_for_approval(record: Record) -> Parked | None:
    phase = record.phase
    return phase if isinstance(phase, Parked) and phase.park.reason == "approval" else None


def _finished(config: Config, result: StageResult, parked: Parked | None) -> FinishedStage:
    rule = config.rule(result.route.rule)
    is_approved = result.is_approved or bool(parked and parked.is_approved)
    if is_approved:
        approval = ", approved by a person"
    elif parked and not parked.released_by:
        approval = ", awaits approval"
    else:
        approval = ", not approved" if rule and rule.approval else ""
    outcome = "no change" if result.outcome == "no_change" else result.outcome
    return {
        "rule": result.route.rule,
        "agent_kind": result.route.agent,
        "outcome": result.outcome,
        "is_approved": is_approved,
        "outcome_text": outcome + approval,
        "summary": result.summary,
    }


def _now(config: Config, record: Record, current: str) -> str:
    target = after_last_result(config, record)
    if parked := _parked_for_approval(record):
        if parked.released_by and not parked.is_approved:
            return f'"{current}" runs again.'
        then = f'"{target.name}" follows' if target else "the chain ends"
        return f"Now {then}." if parked.is_approved else f"Once that is approved, {then}."
    if current and isinstance(record.phase, Running | Settling):
        return f'"{current}" is running.'
    if current:
        return f'"{current}" is {"parked" if isinstance(record.phase, Parked) else "next"}.'
    if record.epic.is_waiting:
        return "It waits for its sub-issues."
    if not record.plan.has_path_ended:
        return "No stage is under way."
    return f'The chain was cut short before "{target.name}".' if target else "The chain has ended."
