"""Answers the calls of runners. Each raises Refused once the run is over."""

from dataclasses import replace

from sortie_engine.control.context import Project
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
    Orders,
    Progress,
    Steer,
    StepReport,
    Turn,
    Verify,
)
from sortie_mcp import catalog

_EVENT_MAX_CHARS = 4000


class Refused(Exception):
    """The runner must stop."""


async def _apply(project: Project, grant: Grant, event: Event) -> Record:
    decision = await project.apply(grant.issue_id, event)
    if decision.refusal:
        raise Refused(decision.refusal)
    return decision.record


async def claim(project: Project, grant: Grant, call: Claim) -> Job:
    record = await _apply(project, grant, Claimed(grant.run_id, call.claimant))
    try:
        return await job_for(project, record, grant)
    except ValueError as fault:
        await finish(project, grant, Finish(failure=Failure("agent_misconfigured", str(fault))))
        raise Refused(str(fault)) from None


async def progress(project: Project, grant: Grant, call: Progress) -> Orders:
    spend = _spend(project, await project.ledger.record(grant.issue_id), call)
    event = Progressed(grant.run_id, _masked(project, call), spend)
    return _orders(await _apply(project, grant, event))


async def orders(project: Project, grant: Grant, call: Listen, within: Millis) -> Orders:
    def is_over(record: Record) -> bool:
        return not record.lease or record.lease.id != grant.run_id

    def has_news(record: Record) -> bool:
        return is_over(record) or _orders(record, call.steers_known) != Orders()

    record = await project.wait_for(grant.issue_id, has_news, within)
    if is_over(record):
        raise Refused("This run is over.")
    return _orders(record, call.steers_known)


def _orders(record: Record, steers_known: int = 0) -> Orders:
    if (run := record.run) and run.stop:
        return Orders(endings.outcome(run))
    if run and (steering := run.steering) and steering.number > steers_known:
        return Orders(steer=Steer(steering.number, steering.step, steering.text))
    return Orders()


async def next_step(project: Project, grant: Grant, report: StepReport) -> Instruction:
    record = await project.ledger.record(grant.issue_id)
    report = replace(
        report,
        progress=_masked(project, report.progress),
        failure=_masked_failure(project, report.failure),
        status=project.mask(report.status),
        verdict=project.mask(report.verdict),
    )
    event = StepDone(grant.run_id, report, _spend(project, record, report.progress))
    decision = await project.apply(grant.issue_id, event)
    if decision.refusal:
        raise Refused(decision.refusal)
    record = decision.record
    if decision.need:
        record = await reconcile(project, record) if report.step else record
        event = replace(event, comments=await _comments(project, record))
        record = await _apply(project, grant, event)
    assert record.run is not None
    try:
        return await _instruction(project, record, record.run, event)
    except SourceError as fault:
        failed = StepReport(record.run.step, failure=Failure("prompt_error", str(fault)))
        return await next_step(project, grant, failed)


async def _comments(project: Project, record: Record) -> tuple[Comment, ...]:
    run = record.run
    is_wanted = run and (run.feed_is_on or run.attempt or run.release)
    if not is_wanted or not record.ticket or record.ticket.comment_count == 0:
        return ()
    try:
        feed = project.workflow.config.comment_feed
        return await project.members.readable_comments(record.issue_id, feed)
    except TrackerError as fault:  # They stay pending, so a later turn gets them.
        log("warn", "comments not read", issue_id=record.issue_id, error=str(fault))
        return ()


async def _instruction(project: Project, record: Record, run: Run, event: StepDone) -> Instruction:
    workflow, comments = project.workflow, event.comments or ()
    if run.doing == "ending":
        status = run.review.status.replace("running", "error") if run.review else "disabled"
        summary = "\n\n".join(("# Self-review", *run.review.log)) + "\n" if run.review else ""
        return End(endings.outcome(run), status, summary)
    if run.doing == "verify":
        review = workflow.config.self_review
        return Verify(
            review.verification_commands, review.verification_timeout_ms, review.max_diff_bytes
        )
    issue = await project.ledger.brief(record.issue_id)
    assert issue is not None  # It was committed with the run.
    issue = replace(issue, state=record.ticket.state) if record.ticket else issue
    if run.doing != "turn":
        return Turn(prompts.review_prompt(record, run, issue, comments, event.report))
    feedback = [await pulls.with_log(project, record.watch, item) for item in record.feedback]
    record = replace(record, feedback=tuple(feedback))
    offered = catalog.summaries(workflow, run.route.agent)
    prompt = prompts.turn_prompt(
        workflow, record, run, issue, comments, offered, event.report.advice
    )
    return Turn(prompt, new_session=event.report.failure is not None)


async def git_login(project: Project, grant: Grant) -> GitLogin:
    run = (await project.ledger.record(grant.issue_id)).run
    if not run or run.id != grant.run_id or not run.repo or run.doing not in ("starting", "ending"):
        raise Refused("The git credential is not available now.")
    try:
        return await pulls.git_login(project, run.repo)
    except TrackerError as fault:
        raise Refused(project.mask(str(fault))) from None


async def finish(project: Project, grant: Grant, call: Finish) -> None:
    record = await project.ledger.record(grant.issue_id)
    await _apply(project, grant, finished_event(project, record, grant.run_id, call))


def finished_event(project: Project, record: Record, run_id: str, call: Finish) -> Finished:
    failure = _masked_failure(project, call.failure)
    masked = replace(call, progress=_masked(project, call.progress), failure=failure)
    return Finished(run_id, masked, _spend(project, record, call.progress))


def _spend(project: Project, record: Record, reported: Progress) -> Spend:
    agent = record.run.route.agent if record.run else ""
    return project.prices.spend(reported.usage, agent, project.workflow.config)


def _masked_failure(project: Project, failure: Failure | None) -> Failure | None:
    return failure and replace(failure, message=project.mask(failure.message))


def _masked(project: Project, reported: Progress) -> Progress:
    events = (
        replace(
            event,
            text=project.mask(event.text)[:_EVENT_MAX_CHARS],
            detail={
                k: project.mask(v) if isinstance(v, str) else v for k, v in event.detail.items()
            },
        )
        for event in reported.events
    )
    return replace(reported, events=tuple(events))
