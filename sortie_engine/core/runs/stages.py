"""What follows a successful run: the next stage of its chain, or the handoff."""

from sortie_engine.core import notifications
from sortie_engine.core.decision import Decision
from sortie_engine.core.dispatch import routing
from sortie_engine.core.effects import TICKET_LANE, Label, Move, Propose
from sortie_engine.core.issue import same
from sortie_engine.core.record import Hop, Run


def advance(decision: Decision, run: Run) -> None:
    config, earlier = decision.config, decision.record.hop
    rule = config.rule(run.route.rule)
    outcome = "no_change" if run.signal == "no-change-needed" else "succeeded"
    if not rule or not (target := config.rule(rule.next)) or not target.stage:
        hand_off(decision, outcome)
        return
    count = earlier.count + 1 if earlier else 1
    hop = Hop(rule.name, target.name, target.stage, outcome, count, run.chain_id, decision.now)
    if count > config.hop_limit:
        not_made(decision, hop, "ceiling")
    else:
        decision.set(hop=hop)
        decision.write(Label(hop.label, present=True, purpose="hop"))


def made(decision: Decision, hop: Hop) -> None:
    config = decision.config
    for rule in routing.staged_rules(decision.ticket, config):
        if rule.stage and rule.name != hop.target:
            decision.write(Label(rule.stage, present=False, purpose="tidy"))
    decision.log(
        "info",
        "stage hop made",
        source_rule=hop.source,
        target_rule=hop.target,
        target_label=hop.label,
        hop_count=hop.count,
        hop_ceiling=config.hop_limit,
    )
    notifications.hopped(decision, hop)


def not_made(decision: Decision, hop: Hop, reason: str) -> None:
    logged = "ceiling" if reason == "ceiling" else "add_failed"
    decision.log("warn", "stage hop not made", source_rule=hop.source, reason=logged)
    notifications.hopped(decision, hop, refusal=reason)
    hand_off(decision, hop.outcome)


def hand_off(decision: Decision, outcome: str) -> None:
    record, tracker = decision.record, decision.config.tracker
    pushed = record.pushed if decision.config.pull_request else None
    # An earlier stage may have changed something, and then there is a pull request to review.
    is_unchanged = outcome == "no_change" and not pushed
    state = (is_unchanged and tracker.no_change_state) or tracker.handoff_state
    reset(decision, "handoff")
    if pushed:
        decision.emit(TICKET_LANE, Propose(record.repo, pushed.branch, pushed.base))
    if state and not same(state, decision.ticket.state):
        decision.write(Move(state, expected=decision.ticket.state, purpose="handoff"))


def reset(decision: Decision, trigger: str) -> None:
    if decision.record.hop:
        decision.set(hop=None)
        decision.log("info", "stage hop count reset", trigger=trigger)
