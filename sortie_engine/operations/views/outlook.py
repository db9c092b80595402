"""What can happen to an issue next, and what Sortie then does."""

from collections.abc import Iterator

from sortie_engine.core.epics import parent
from sortie_engine.core.record import Held, Parked, Queued, Record, Running, Settling
from sortie_engine.core.runs import stages
from sortie_engine.core.runs.model import Run
from sortie_engine.operations.answers.issue import NextOutcome
from sortie_engine.operations.views import parks, stage_path
from sortie_engine.operations.views.shapes import time
from sortie_engine.workflow.schema import Config
from sortie_engine.workflow.settings.dispatch import Rule

_PULL_OUTCOMES = {
    "ci_failure": ("A check fails", "The agent is asked to fix it."),
    "review_comments": ("A member requests changes", "The agent is asked to make them."),
    "bot_review": ("A listed bot comments", "The agent is asked to deal with it."),
    "merge_conflicts": ("The pull request conflicts", "The agent is asked to resolve that."),
    "auto_merge": ("The pull request is fit to merge", "Sortie merges it."),
    "merge_completion": ("The pull request is merged", "Sortie finishes the issue."),
}


def next_outcomes(config: Config, record: Record) -> list[NextOutcome]:
    return [{"condition": when, "text": then} for when, then in _outcomes(config, record)]


def _outcomes(config: Config, record: Record) -> Iterator[tuple[str, str]]:
    match record.phase:
        case Running(run=run) | Settling(run=run) if run.stop:
            yield "The agent has stopped", "The run ends."
        case Running(run=run) | Settling(run=run):
            yield "The run succeeds", _after_success(config, record, run)
            yield "The agent needs a person", "The issue is parked."
            yield "The run fails", "It is retried, or parked if a retry cannot help."
        case Parked() if parks.digest_to_approve(record):
            yield (
                "A member approves the result",
                _after(config, record, stage_path.after_last_result(config, record)),
            )
            yield (
                "A member replies, or releases it",
                "The stage runs again, and revises its result.",
            )
        case Parked():
            yield "A member releases it", "It runs again."
        case Held(hold=held) if held.code == "retry_backoff" and record.plan.retry:
            yield f"It is {time(record.plan.retry.due_at)}", "It runs again."
        case Held(hold=held) if held.code == "sub_issues":
            yield "Its last sub-issue is done", _at_the_end(config)
        case Held():
            yield "The hold ends", "It waits for its turn."
        case Queued():
            yield "Its turn comes", "A run starts."
        case _ if record.pull.watch:
            for kind, _ in config.reactions.enabled():
                tally = record.pull.watch.tally_of_setting(kind)
                if kind in _PULL_OUTCOMES and not tally.escalated_at:
                    yield _PULL_OUTCOMES[kind]


def _after_success(config: Config, record: Record, run: Run) -> str:
    if run.cause.calls_back:
        return "Sortie goes on watching the pull request."
    if stages.needs_approval(config, run):
        return "Its result is posted on the issue, and waits for approval."
    outcomes = stages.outcomes(config, run)
    if outcomes and not run.steps.signal and stages.may_hop(config, record.plan.hop):
        return f"The agent chooses what follows: {' or '.join(dict.fromkeys(outcomes.values()))}."
    return _after(config, record, stages.after(config, run))


def _after(config: Config, record: Record, target: Rule | None) -> str:
    if target and stages.may_hop(config, record.plan.hop):
        return f'The stage "{target.name}" follows.'
    return _at_the_end(config) if parent.is_done(record) else "The issue waits for its sub-issues."


def _at_the_end(config: Config) -> str:
    handoff = config.tracker.handoff_state
    return f'The issue moves to "{handoff}".' if handoff else "It runs again while it is active."
