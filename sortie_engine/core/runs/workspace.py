"""Remembers where the issue's workspace is, and what its runs have done there."""

from dataclasses import replace

from sortie_engine.core.decision import Decision
from sortie_engine.core.record import Workspace
from sortie_engine.protocol import Progress, Pushed

_SUMMARIES_KEPT = 8


def _save(decision: Decision, workspace: Workspace) -> None:
    if workspace != decision.record.workspace:
        decision.record = replace(decision.record, workspace=workspace)


def set_repo(decision: Decision, repo: str | bool) -> None:
    _save(decision, replace(decision.record.workspace, repo=repo))


def on_progress(decision: Decision, reported: Progress, host: str) -> None:
    """Takes the folder from a runner's report, and its digest unless an earlier one stands."""
    known = decision.record.workspace
    if reported.workspace:
        baseline = known.baseline if known.host == host else ""  # That was of another folder.
        known = replace(known, path=reported.workspace, host=host, baseline=baseline)
    _save(decision, replace(known, baseline=known.baseline or reported.baseline))


def clear_baseline(decision: Decision) -> None:
    """The work so far has been judged, so it is no evidence for a later run."""
    _save(decision, replace(decision.record.workspace, baseline=""))


def on_pushed(decision: Decision, pushed: Pushed) -> None:
    _save(decision, replace(decision.record.workspace, pushed=pushed))


def add_summary(decision: Decision, statement: str) -> None:
    """Keeps what the agent said of its work, for the pull request's description."""
    known = decision.record.workspace
    _save(decision, replace(known, summaries=(*known.summaries, statement)[-_SUMMARIES_KEPT:]))


def forget(decision: Decision) -> None:
    _save(decision, Workspace())
