"""What follows a successful run: the next stage of its chain, or the handoff."""

from typing import Literal, get_args

from sortie_engine.core import notes, notifications, outbox
from sortie_engine.core.comments import messages
from sortie_engine.core.decision import Decision
from sortie_engine.core.dispatch import plan, routing
from sortie_engine.core.dispatch.cause import Ending
from sortie_engine.core.dispatch.model import Hop, Route, StageOutcome
from sortie_engine.core.effects import TICKET_LANE, Label, Move, Propose
from sortie_engine.core.issue import same
from sortie_engine.core.runs.model import Run, RunSummary
from sortie_engine.core.runs.result import Signal
from sortie_engine.workflow.schema import Config
from sortie_engine.workflow.settings.dispatch import Rule
from sortie_engine.workflow.settings.pulls import FeedbackKind


def next_stage(config: Config, route: Route, ending: Ending, signal: Signal = "") -> Rule | None:
    """The stage that follows a run which ends with that signal. Only this function decides it."""
    rule = config.rule(route.rule)
    if not rule or ending != "next_stage" or signal == "blocked":
        return None
    target = config.rule(rule.next)
    return target if target and target.stage else None


def may_hop(config: Config, last_hop: Hop | None) -> bool:
    """Whether the chain has room for another hop."""
    return (last_hop.count if last_hop else 0) < config.hop_limit


def led_to(config: Config, run: RunSummary) -> str:
    """The name of the stage that a finished run led to, or ""."""
    if run.next_stage is not None:
        return run.next_stage
    # Format 1 did not store it, so the workflow as it is now must tell.
    ending: Ending = "handoff" if run.trigger in get_args(FeedbackKind) else "next_stage"
    target = next_stage(config, run.route, ending, run.signal)
    return target.name if target and run.status == "succeeded" else ""


def outcome_of(run: Run) -> StageOutcome:
    """A run that was called back follows earlier work, so "no change" is not true of the issue."""
    is_unchanged = run.steps.signal == "no-change-needed" and not run.cause.calls_back
    return "no_change" if is_unchanged else "succeeded"


def hop_to(decision: Decision, run: Run, target: Rule) -> None:
    """Adds the target's stage label, or hands the issue off if the chain has grown too long."""
    assert target.stage is not None
    last = decision.record.plan.hop
    hop = Hop(
        source=run.route.rule,
        target=target.name,
        label=target.stage,
        outcome=outcome_of(run),
        count=last.count + 1 if last else 1,
        chain_id=run.chain_id,
        at=decision.now,
    )
    if may_hop(decision.config, last):
        plan.continue_chain(decision, hop)
        outbox.write(decision, Label(hop.label, present=True, purpose="hop"))
    else:
        on_hop_not_made(decision, hop, "ceiling")


def on_hop_made(decision: Decision, hop: Hop) -> None:
    """The new stage's label is on the issue, so those of the other stages can go."""
    config = decision.config
    for rule in routing.staged_rules(decision.ticket, config):
        if rule.stage and rule.name != hop.target:
            outbox.write(decision, Label(rule.stage, present=False, purpose="tidy"))
    decision.note(notes.HopMade(hop.source, hop.target, hop.label, hop.count, config.hop_limit))
    notifications.stage_hop(decision, hop)


def on_hop_not_made(decision: Decision, hop: Hop, reason: Literal["ceiling", "failed"]) -> None:
    """Hands the issue off, since the work so far should still reach people."""
    decision.note(notes.HopNotMade(hop.source, "ceiling" if reason == "ceiling" else "add_failed"))
    notifications.stage_hop(decision, hop, refusal=reason)
    hand_off(decision, hop.outcome)


def hand_off(decision: Decision, outcome: StageOutcome) -> None:
    """Gives the work to people: opens or updates the pull request, and then moves the issue."""
    folder, tracker = decision.record.workspace, decision.config.tracker
    pushed = folder.pushed if decision.config.pull_request else None
    # An earlier stage may have changed something, and then there is a pull request to review.
    is_unchanged = outcome == "no_change" and not pushed
    state = (is_unchanged and tracker.no_change_state) or tracker.handoff_state
    plan.end_chain(decision, "handoff")
    if pushed:
        outbox.add(decision, TICKET_LANE, Propose(folder.repo, pushed.branch, pushed.base))
    else:
        messages.tell_result(decision, decision.record.pull.request)
    if state and not same(state, decision.ticket.state):
        outbox.write(decision, Move(state, expected=decision.ticket.state, purpose="handoff"))
