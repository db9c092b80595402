"""How labels stand for an issue's state and priority."""

from difflib import get_close_matches

from sortie_engine.control.ports.tracker import TrackerError
from sortie_engine.core.issue import Issue, among, same
from sortie_engine.workflow.settings.tracker import TrackerSettings

LABEL_COLOUR = "8250df"


def state_labels(tracker: TrackerSettings) -> tuple[str, ...]:
    """The labels that are states, in the order that decides if an issue has several."""
    handoff = (tracker.handoff_state,) if tracker.handoff_state else ()
    return (*tracker.terminal_states, *handoff, *tracker.active_states)


def state_of(labels: tuple[str, ...], is_closed: bool, tracker: TrackerSettings) -> str:
    """The state that the labels stand for. A closed issue always has a terminal one."""
    candidates = tracker.terminal_states if is_closed else state_labels(tracker)
    fallback = (*tracker.terminal_states, "closed")[0] if is_closed else ""
    return next((state for state in candidates if among(state, labels)), fallback)


def priority_of(labels: tuple[str, ...], tracker: TrackerSettings) -> int | None:
    """The most urgent priority that `priority_labels` gives to any of the labels."""
    ranked = tracker.priority_labels.items()
    return min((priority for label, priority in ranked if among(label, labels)), default=None)


def target_label(issue: Issue, state: str, tracker: TrackerSettings) -> str:
    """The label to add for a move to the state. Raises TrackerError if the move is not allowed."""
    known = state_labels(tracker)
    if not (target := next((name for name in known if same(name, state)), None)):
        raise TrackerError(
            "payload_error", f'"{state}" is not a state. Use one of: {", ".join(known)}.'
        )
    if issue.is_closed and same(target, tracker.handoff_state):
        raise TrackerError("payload_error", "a closed issue cannot be handed off.")
    return target


def other_states(issue: Issue, target: str, tracker: TrackerSettings) -> list[str]:
    """The state labels to remove when the issue moves to `target`."""
    known = state_labels(tracker)
    return [label for label in issue.labels if among(label, known) and not same(label, target)]


def missing_states(labels: tuple[str, ...], tracker: TrackerSettings) -> list[str]:
    """The states for which the project has no label yet."""
    return [state for state in dict.fromkeys(state_labels(tracker)) if not among(state, labels)]


def misspelt_states(labels: tuple[str, ...], tracker: TrackerSettings) -> list[str]:
    """A message for each state that has no label, but is close to one that exists.

    That is probably a typo. A label that is simply missing is made when it is needed.
    """
    spare = [label.lower() for label in labels if not among(label, state_labels(tracker))]
    return [
        f'{tracker.project} has no label "{state}". Correct the state to "{near[0]}",'
        " or create the label."
        for state in missing_states(labels, tracker)
        if (near := get_close_matches(state.lower(), spare, n=1, cutoff=0.8))
    ]
