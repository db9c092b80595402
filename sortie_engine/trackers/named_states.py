"""Helpers for trackers with states of their own, such as Jira, as opposed to state labels."""

from collections.abc import Iterable

from sortie_engine.control.ports.tracker import TrackerError
from sortie_engine.core.issue import among, same
from sortie_engine.workflow.settings.tracker import TrackerSettings


def is_in_use(state: str, tracker: TrackerSettings) -> bool:
    """Whether the workflow names the state as active or as its handoff.

    Such a state does not count as closed even if the tracker says so: teams file states such as
    "Resolved" as finished, and still hand off to them.
    """
    return among(state, tracker.active_states) or same(state, tracker.handoff_state)


def missing_states(tracker: TrackerSettings, existing: Iterable[str]) -> list[str]:
    """A message for each state that the workflow names but the project lacks."""
    known = tuple(existing)
    named = (*tracker.active_states, tracker.handoff_state, *tracker.terminal_states)
    return [
        no_such_state(f"{tracker.project} has no state", state, known).message
        for state in named
        if state and not among(state, known)
    ]


def no_such_state(lead: str, state: str, choices: Iterable[str]) -> TrackerError:
    """The error for an unknown state, with the choices. `lead` starts the sentence."""
    names = ", ".join(sorted(set(choices)))
    return TrackerError("payload_error", f'{lead} "{state}". Use one of: {names}.')
