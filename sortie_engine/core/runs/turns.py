"""What a runner does next: another turn, a round of self-review, or end."""

import json
from dataclasses import replace
from typing import Any, get_args

from sortie_engine.core.comments import feed, steering
from sortie_engine.core.decision import Decision, effective_category
from sortie_engine.core.events import StepDone
from sortie_engine.core.pulls.watch import drives_state
from sortie_engine.core.record import Review, Session, Signal
from sortie_engine.protocol import Failure, StepReport

_SUMMARY_MAX_CHARS = 1000
_COMMENT_TURNS_MAX = 5  # Past agent.max_turns, so that a comment on the last turn is heard.


def parse_status(text: str, is_cut: bool) -> tuple[Signal | None, str]:
    """The signal in `.sortie/status` and the reason given. None is a signal that we do not know."""
    first, _, rest = text.removeprefix("\ufeff").lstrip().partition("\n")
    signal = next((known for known in get_args(Signal) if known == first.strip().lower()), None)
    if not signal:
        return signal, ""
    return signal, rest.replace("\r\n", "\n").strip() + ("…" if is_cut else "")


def parse_verdict(text: str) -> dict[str, Any]:
    """`.sortie/review_verdict.json`, or nothing if it is missing or invalid."""
    try:
        verdict = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    is_valid = isinstance(verdict, dict) and verdict.get("verdict") in ("pass", "iterate")
    return dict(verdict) if is_valid else {}


def advance(decision: Decision, event: StepDone) -> None:
    report = event.report
    if not decision.record.run or report.step not in (decision.run.step, decision.run.step - 1):
        decision.refusal = "This step is out of order."
        return
    if report.step == decision.run.step:  # Otherwise it is a repeat, and gets the same answer.
        decision.set_run(step=report.step + 1, steering=None)
        _choose(decision, report)
    if decision.run.stop:
        decision.set_run(doing="ending")
    if decision.run.doing not in ("turn", "review", "fix"):
        return
    if event.comments is None:
        decision.need = "news"
        return
    pending = feed.pending(decision.record, decision.run, event.comments)
    offered = feed.for_prompt(decision.record, decision.run, event.comments).digests()
    unheard = decision.run.unheard
    during_the_run = tuple(
        comment.id for comment in pending.new if report.step or comment.id in unheard
    )
    decision.set_run(offered=offered, unheard=during_the_run, last_prompt_at=decision.now)
    is_missing = set(unheard) - pending.digests().keys()  # It came after these, or was deleted.
    if is_missing or steering.has_new_command(decision.record, event.comments):
        steering.look_again(decision)


def _choose(decision: Decision, report: StepReport) -> None:
    run = decision.run
    if run.stop or run.doing == "ending":
        return
    if report.failure:
        _after_failure(decision, report.failure)
    elif run.doing == "starting":
        _begin_turn(decision)
    elif run.doing == "turn":
        _after_turn(decision, report)
    elif run.review:
        _in_review(decision, run.review, report)


def _begin_turn(decision: Decision) -> None:
    turn = decision.run.turn + 1
    decision.set_run(doing="turn", turn=turn)
    decision.log(
        "info", "turn started", turn_number=turn, max_turns=decision.config.agent.max_turns
    )


def _after_failure(decision: Decision, failure: Failure) -> None:
    run = decision.run
    if failure.kind == "session_lost" and run.step == 2:  # Only the first turn resumes anything.
        decision.log("warn", "agent session is gone, starting a new one", session_id=run.session.id)
        decision.set(sessions_begun=decision.record.sessions_begun + 1)
        decision.set_run(session=Session(decision.record.sessions_begun), turn=0)
        _begin_turn(decision)
    elif run.review and failure.kind not in ("turn_timeout", "stalled"):
        _end_review(decision, replace(run.review, status="error"))
    else:
        decision.set_run(doing="ending", failure=failure)


def _read_status(decision: Decision, report: StepReport) -> tuple[Signal, str]:
    signal, statement = parse_status(report.status, report.status_is_cut)
    if signal is None:
        value = report.status.strip().partition("\n")[0][:100]
        decision.log("warn", "unrecognized .sortie/status value", value=value)
    return signal or "", statement


def _after_turn(decision: Decision, report: StepReport) -> None:
    config, turn = decision.config, decision.run.turn
    decision.log("info", "turn completed", turn_number=turn, max_turns=config.agent.max_turns)
    signal, statement = _read_status(decision, report)
    # What the agent signalled before a comment stands, unless the comment was an answer to it.
    if signal or decision.run.signal == "blocked":
        decision.set_run(signal=signal, statement=statement)
    signal = decision.run.signal
    has_moved = effective_category(decision, decision.ticket) in ("terminal", "inactive")
    may_hear = not has_moved and turn < config.agent.max_turns + _COMMENT_TURNS_MAX
    if decision.run.unheard and may_hear:
        _begin_turn(decision)
    elif signal == "blocked" or has_moved:
        decision.set_run(doing="ending")
    elif not signal and turn < config.agent.max_turns:
        _begin_turn(decision)
    elif config.self_review.enabled and drives_state(decision.record.feedback):
        decision.set_run(doing="verify", review=Review())
    else:
        decision.set_run(doing="ending")


def _in_review(decision: Decision, review: Review, report: StepReport) -> None:
    if decision.run.doing == "verify":
        lines = [f"## Iteration {review.iteration}", ""]
        for check in report.checks:
            lines.append(f"- `{check.command}`: {check.verdict}")
        passed = all(check.exit_code == 0 for check in report.checks)
        review = replace(review, checks_passed=passed, log=(*review.log, "\n".join(lines)))
        decision.set_run(doing="review", review=review)
        return
    signal, statement = _read_status(decision, report)
    if signal == "blocked":
        decision.set_run(signal=signal, statement=statement)
        _end_review(decision, replace(review, status="error"))
    elif decision.run.doing == "fix":
        decision.set_run(doing="verify", review=replace(review, iteration=review.iteration + 1))
    else:
        _after_verdict(decision, review, parse_verdict(report.verdict))


def _after_verdict(decision: Decision, review: Review, verdict: dict[str, Any]) -> None:
    summary = str(verdict.get("summary", ""))[:_SUMMARY_MAX_CHARS]
    line = f"Verdict: {verdict.get('verdict', 'none')}. {summary}".rstrip()
    review = replace(review, log=(*review.log, line))
    decision.log("debug", "self-review verdict", verdict=verdict.get("verdict", "none"))
    if verdict.get("verdict") == "pass":
        _end_review(decision, replace(review, status="passed"))
    elif review.iteration >= decision.config.self_review.max_iterations:
        _end_review(decision, replace(review, status="cap_reached"))
    else:
        decision.set_run(doing="fix", review=review)


def _end_review(decision: Decision, review: Review) -> None:
    decision.set_run(doing="ending", review=review)
    decision.log("info", "self-review ended", status=review.status, iterations=review.iteration)
    is_clean = review.status == "passed" and review.iteration == 1 and review.checks_passed
    if decision.run.signal == "no-change-needed" and not is_clean:
        decision.set_run(signal="", statement="")
        cause = "review_not_passed" if review.checks_passed else "verification_failed"
        decision.log("warn", "no-change declaration retracted", cause=cause)
