"""Plans an issue's next run, queues it, and starts it."""

import base64
from dataclasses import replace
from typing import Literal

from sortie_engine.core.comments import feed
from sortie_engine.core.decision import Decision
from sortie_engine.core.dispatch import routing
from sortie_engine.core.dispatch.admission import Capacity, rank
from sortie_engine.core.effects import RUNNER_LANE, Move, StartRunner
from sortie_engine.core.events import IssueRead
from sortie_engine.core.issue import Issue, digest, same
from sortie_engine.core.pulls import reactions
from sortie_engine.core.pulls.watch import drives_state
from sortie_engine.core.record import (
    Lease,
    Maintenance,
    Queued,
    QueueEntry,
    Record,
    Retry,
    Route,
    Run,
    Running,
    Session,
)
from sortie_engine.core.tickets import trust
from sortie_engine.workflow.settings.fields import folded


def take_up(decision: Decision, issue: Issue) -> None:
    if decision.record.commands_from is None:
        decision.set(commands_from=issue.updated, comments_seen=feed.fingerprint(issue))


def begin_chore(decision: Decision, task: Literal["clean", "triage"]) -> None:
    lease = Lease(_new_id(decision, task), decision.record.host)
    decision.set(phase=Maintenance(lease, task))
    decision.emit(RUNNER_LANE, StartRunner(lease.id))


def frozen_route(record: Record) -> Route | None:
    if record.retry:
        return record.retry.route
    return record.last_run.route if record.feedback and record.last_run else None


def _plan(decision: Decision, issue: Issue) -> tuple[Route, Retry | None]:
    retry, frozen = decision.record.retry, frozen_route(decision.record)
    if frozen and routing.still_exists(frozen, decision.workflow):
        return frozen, retry
    chosen = routing.route(issue, decision.config, decision.record.hop)
    return chosen, retry and replace(retry, session=None)


def _model(decision: Decision, chosen: Route) -> str:
    config = decision.config
    return str(config.agent_settings(chosen.agent, config.rule(chosen.rule)).get("model", ""))


def enqueue(decision: Decision, issue: Issue) -> QueueEntry:
    take_up(decision, issue)
    # A run counts against the state that Sortie is about to move it to, as well as its present one.
    states = filter(None, (issue.state, decision.config.tracker.in_progress_state))
    counted = tuple(dict.fromkeys(folded(state) for state in states))
    (chosen, _), record = _plan(decision, issue), decision.record
    model, phase = _model(decision, chosen), record.phase
    entry = QueueEntry(
        issue.id,
        rank(issue),
        chosen.agent,
        counted,
        record.host,
        record.workflow,
        model,
        chosen.rule,
    )
    decision.set(phase=Queued(entry, phase.since if isinstance(phase, Queued) else decision.now))
    return entry


def _new_id(decision: Decision, purpose: str) -> str:
    record = decision.record
    seed = digest(purpose, record.key, record.effects_made, decision.now)
    return base64.b32encode(bytes.fromhex(seed)).decode()[:26]


def new_run(decision: Decision, issue: Issue) -> Run:
    record, config = decision.record, decision.config
    chosen, retry = _plan(decision, issue)
    rule = config.rule(chosen.rule)
    if retry:
        attempt, trigger = retry.attempt, retry.trigger
    elif record.feedback:
        attempt, trigger = 1, record.feedback[0].kind
    else:
        attempt, trigger = 0, "dispatch"
    earlier = record.hop or (record.last_run if retry else None)
    return Run(
        id=_new_id(decision, "run"),
        route=chosen,
        attempt=attempt,
        trigger=trigger,
        started_at=decision.now,
        session=_session(record, chosen, retry),
        chain_id=earlier.chain_id if earlier else _new_id(decision, "chain"),
        evidence_policy=config.tracker.handoff_evidence,
        feed_is_on=config.comment_feed.enabled,
        model=_model(decision, chosen),
        repo=(record.workspace and record.repo) or (rule and rule.repo) or config.workspace.repo,
        release=record.release,
    )


def _session(record: Record, chosen: Route, retry: Retry | None) -> Session:
    """That of a retry, or of a park if the agent and the prompt are the same; else a new one."""
    session = retry.session if retry else None
    if not retry and record.release and (old := record.release.park.route):
        is_unchanged = (old.agent, old.template) == (chosen.agent, chosen.template)
        session = record.release.park.session if is_unchanged else None
    return session if session and session.id else Session(record.sessions_begun + 1)


def start(decision: Decision, found: IssueRead, entry: QueueEntry, capacity: Capacity) -> None:
    record, config, issue = decision.record, decision.config, found.issue
    outages = filter(None, map(capacity.agent_outages.get, entry.scopes))
    failures = max((outage.failures for outage in outages), default=0)
    host = capacity.host_outages.get(entry.host)
    run = replace(new_run(decision, issue), states=entry.states, agent_failures=failures)
    if not record.feedback:
        decision.approved_text = trust.as_read_by_agents(issue, found.author_access)
        reactions.start_over(decision)
    decision.set(
        phase=Running(Lease(run.id, entry.host, host.failures if host else 0), run),
        retry=None,
        repo=run.repo,
        sessions_begun=max(record.sessions_begun, run.session.number),
    )
    decision.emit(RUNNER_LANE, StartRunner(run.id))
    state = config.tracker.in_progress_state
    if state and not same(issue.state, state) and drives_state(record.feedback):
        decision.write(Move(state, expected=issue.state, purpose="start"))
    _log_start(decision, issue, run)


def _log_start(decision: Decision, issue: Issue, run: Run) -> None:
    config, chosen = decision.config, run.route
    if len(staged := routing.staged_rules(issue, config)) > 1:
        labels = ",".join(str(rule.stage) for rule in staged)
        decision.log("warn", "several stage labels found", labels=labels, rule_name=chosen.rule)
    if (hop := decision.record.hop) and not issue.has_label(hop.label):
        decision.log("warn", "stage hop target label absent, hold released", label=hop.label)
    settings = config.agent_settings(chosen.agent, config.rule(chosen.rule))
    decision.log(
        "info",
        "retried issue dispatched" if run.attempt else "issue dispatched",
        dispatch_id=run.id,
        agent_kind=chosen.agent,
        rule_name=chosen.rule,
        model=run.model,
        effort=settings.get("effort", ""),
        attempt=run.attempt,
        ssh_host=decision.record.lease.host if decision.record.lease else "",
    )
