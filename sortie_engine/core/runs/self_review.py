"""The rounds in which an agent reviews its own change: checks, a verdict, a fix, and again."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from sortie_engine.core import notes
from sortie_engine.core.decision import Decision
from sortie_engine.core.runs.model import Steps
from sortie_engine.core.runs.result import SelfReview
from sortie_engine.protocol import CommandResult

_SUMMARY_MAX_CHARS = 1000


def parse_verdict(text: str) -> dict[str, Any]:
    """`.sortie/review_verdict.json`, or nothing if it is missing or invalid."""
    try:
        verdict = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    is_valid = isinstance(verdict, dict) and verdict.get("verdict") in ("pass", "iterate")
    return dict(verdict) if is_valid else {}


def after_checks(steps: Steps, review: SelfReview, checks: Sequence[CommandResult]) -> Steps:
    """Logs the verification commands' results, and has the agent judge its change."""
    lines = [f"## Iteration {review.iteration}", ""]
    lines += (f"- `{check.command}`: {check.verdict}" for check in checks)
    passed = all(check.exit_code == 0 for check in checks)
    review = replace(review, checks_passed=passed, log=(*review.log, "\n".join(lines)))
    return replace(steps, doing="review", review=review)


def after_turn(decision: Decision, steps: Steps, review: SelfReview, verdict_text: str) -> Steps:
    """A fix is followed by the checks again. A verdict ends the review, or asks for a fix."""
    if steps.doing == "fix":
        return replace(
            steps, doing="verify", review=replace(review, iteration=review.iteration + 1)
        )
    written = parse_verdict(verdict_text)
    verdict, summary = written.get("verdict", "none"), str(written.get("summary", ""))
    line = f"Verdict: {verdict}. {summary[:_SUMMARY_MAX_CHARS]}".rstrip()
    steps = replace(steps, review=replace(review, log=(*review.log, line)))
    decision.note(notes.ReviewVerdict(verdict))
    if verdict == "pass":
        return end(decision, steps, "passed")
    if review.iteration >= decision.config.self_review.max_iterations:
        return end(decision, steps, "cap_reached")
    return replace(steps, doing="fix")


def end(
    decision: Decision, steps: Steps, status: Literal["passed", "cap_reached", "error"]
) -> Steps:
    """Ends the run. "No change needed" stands only if the first round found nothing wrong."""
    assert steps.review is not None
    review = replace(steps.review, status=status)
    steps = replace(steps, doing="ending", review=review)
    decision.note(notes.ReviewEnded(status, review.iteration))
    is_clean = status == "passed" and review.iteration == 1 and review.checks_passed
    if steps.signal != "no-change-needed" or is_clean:
        return steps
    decision.note(
        notes.NoChangeRetracted(
            "review_not_passed" if review.checks_passed else "verification_failed"
        )
    )
    return replace(steps, signal="", outcome="", statement="")
