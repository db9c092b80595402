"""Answers the calls of runners. Each raises Refused once the run is over."""

from dataclasses import replace

from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.ports.tracker import TrackerError
from sortie_engine.control.reconcile import pulls
from sortie_engine.control.reconcile.issues import reconcile
from sortie_engine.control.runners.job_spec import job_for
from sortie_engine.control.runners.tokens import Grant
from sortie_engine.core.events import Claimed, Event, Finished, Progressed, StepDone
from sortie_engine.core.issue import Comment
from sortie_engine.core.record import Record, Run, Spend
from sortie_engine.core.runs import endings, prompts
from sortie_engine.core.times import Millis
from sortie_engine.diagnostics import SourceError
from sortie_engine.logs import log
from sortie_engine.protocol import (
    Claim,
    End,
    Failure,
    Finish,
    GitLogin,
    Instruction,
    Job,
    Listen,
    Progress,
    RunnerSignals,
    Steer,
    StepReport,
    Turn,
    Verify,
)
from sortie_mcp import catalog

_EVENT_MAX_CHARS = 4000


class Refused(Exception):
    """The runner must stop."""


async def _apply(context: WorkflowContext, grant: Grant, event: Event) -> Record:
    decision = await context.apply(grant.issue_id, event)
    if decision.refusal:
        raise Refused(decision.refusal)
    return decision.record


async def claim(context: WorkflowContext, grant: Grant, call: Claim) -> Job:
    record = await _apply(context, grant, Claimed(grant.run_id, call.claimant))
    try:
        return await job_for(context, record, grant)
    except ValueError as fault:
        await finish(context, grant, Finish(failure=Failure("agent_misconfigured", str(fault))))
        raise Refused(str(fault)) from None


async def progress(context: WorkflowContext, grant: Grant, call: Progress) -> RunnerSignals:
    spend = _spend(context, await context.tables.record(grant.issue_id), call)
    event = Progressed(grant.run_id, _masked(context, call), spend)
    return _orders(await _apply(context, grant, event))


async def orders(
    context: WorkflowContext, grant: Grant, call: Listen, within: Millis
) -> RunnerSignals:
    def is_over(record: Record) -> bool:
        return not record.lease or record.lease.id != grant.run_id

    def has_news(record: Record) -> bool:
        return is_over(record) or _orders(record, call.steers_known) != RunnerSignals()

    record = await context.wait_for(grant.issue_id, has_news, within)
    if is_over(record):
        raise Refused("This run is over.")
    return _orders(record, call.steers_known)


def _orders(record: Record, steers_known: int = 0) -> RunnerSignals:
    if (run := record.run) and run.stop:
        return RunnerSignals(endings.outcome(run))
    if run and (steering := run.steering) and steering.number > steers_known:
        return RunnerSignals(steer=Steer(steering.number, steering.step, steering.text))
    return RunnerSignals()


async def next_step(context: WorkflowContext, grant: Grant, report: StepReport) -> Instruction:
    record = await context.tables.record(grant.issue_id)
    report = replace(
        report,
        progress=_masked(context, report.progress),
        failure=_masked_failure(context, report.failure),
        status=context.mask(report.status),
        verdict=context.mask(report.verdict),
    )
    event = StepDone(grant.run_id, report, _spend(context, record, report.progress))
    decision = await context.apply(grant.issue_id, event)
    if decision.refusal:
        raise Refused(decision.refusal)
    record = decision.record
    if decision.need:
        record = await reconcile(context, record) if report.step else record
        event = replace(event, comments=await _comments(context, record))
        record = await _apply(context, grant, event)
    assert record.run is not None
    try:
        return await _instruction(context, record, record.run, event)
    except SourceError as fault:
        failed = StepReport(record.run.step, failure=Failure("prompt_error", str(fault)))
        return await next_step(context, grant, failed)


async def _comments(context: WorkflowContext, record: Record) -> tuple[Comment, ...]:
    run = record.run
    is_wanted = run and (run.feed_is_on or run.attempt or run.release)
    if not is_wanted or not record.ticket or record.ticket.comment_count == 0:
        return ()
    try:
        feed = context.workflow.config.comment_feed
        return await context.members.readable_comments(record.issue_id, feed)
    except TrackerError as fault:  # They stay pending, so a later turn gets them.
        log("warn", "comments not read", issue_id=record.issue_id, error=str(fault))
        return ()


async def _instruction(
    context: WorkflowContext, record: Record, run: Run, event: StepDone
) -> Instruction:
    workflow, comments = context.workflow, event.comments or ()
    if run.doing == "ending":
        status = run.review.status.replace("running", "error") if run.review else "disabled"
        summary = "\n\n".join(("# Self-review", *run.review.log)) + "\n" if run.review else ""
        return End(endings.outcome(run), status, summary)
    if run.doing == "verify":
        review = workflow.config.self_review
        return Verify(
            review.verification_commands, review.verification_timeout_ms, review.max_diff_bytes
        )
    issue = await context.tables.approved_texts.get(record.issue_id)
    assert issue is not None  # It was committed with the run.
    issue = replace(issue, state=record.ticket.state) if record.ticket else issue
    if run.doing != "turn":
        return Turn(prompts.review_prompt(record, run, issue, comments, event.report))
    feedback = [await pulls.with_log(context, record.watch, item) for item in record.feedback]
    record = replace(record, feedback=tuple(feedback))
    offered = catalog.summaries(workflow, run.route.agent)
    prompt = prompts.turn_prompt(
        workflow, record, run, issue, comments, offered, event.report.advice
    )
    return Turn(prompt, new_session=event.report.failure is not None)


async def git_login(context: WorkflowContext, grant: Grant) -> GitLogin:
    run = (await context.tables.record(grant.issue_id)).run
    if not run or run.id != grant.run_id or not run.repo or run.doing not in ("starting", "ending"):
        raise Refused("The git credential is not available now.")
    try:
        return await pulls.git_login(context, run.repo)
    except TrackerError as fault:
        raise Refused(context.mask(str(fault))) from None


async def finish(context: WorkflowContext, grant: Grant, call: Finish) -> None:
    record = await context.tables.record(grant.issue_id)
    await _apply(context, grant, finished_event(context, record, grant.run_id, call))


def finished_event(context: WorkflowContext, record: Record, run_id: str, call: Finish) -> Finished:
    failure = _masked_failure(context, call.failure)
    masked = replace(call, progress=_masked(context, call.progress), failure=failure)
    return Finished(run_id, masked, _spend(context, record, call.progress))


def _spend(context: WorkflowContext, record: Record, reported: Progress) -> Spend:
    agent = record.run.route.agent if record.run else ""
    return context.prices.spend(reported.usage, agent, context.workflow.config)


def _masked_failure(context: WorkflowContext, failure: Failure | None) -> Failure | None:
    return failure and replace(failure, message=context.mask(failure.message))


def _masked(context: WorkflowContext, reported: Progress) -> Progress:
    events = (
        replace(
            event,
            text=context.mask(event.text)[:_EVENT_MAX_CHARS],
            detail={
                k: context.mask(v) if isinstance(v, str) else v for k, v in event.detail.items()
            },
        )
        for event in reported.events
    )
    return replace(reported, events=tuple(events))
