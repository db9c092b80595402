"""What needs a person. An item exists exactly as long as its cause."""

from collections.abc import Iterator

from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.storage.rows import SweepState
from sortie_engine.core.dispatch.admission import Capacity
from sortie_engine.core.holds import BUDGET_SETTINGS, NEEDING_A_PERSON, PARK_REASONS, release_advice
from sortie_engine.core.issue import digest
from sortie_engine.core.notifications import ESCALATIONS
from sortie_engine.core.pulls.watch import Watch
from sortie_engine.core.record import Held, Parked, Record
from sortie_engine.core.times import Millis
from sortie_engine.operations.views import shapes
from sortie_engine.operations.views.shapes import Json, time
from sortie_engine.workflow.settings.pulls import UPSTREAM_KINDS


def _item(
    kind: str, subject: object, since: Millis, reason: str, why: str, clears: str = ""
) -> Json:
    return {
        "id": digest(kind, subject, since or why)[:16],  # A new cause is not yet acknowledged.
        "kind": kind,
        "severity": "critical" if kind == "effect_failed" or not since else "warning",
        "since": time(since),
        "reason_text": reason,
        "why_text": why,
        "clears_text": clears,
        **_more({}),
    }


def _more(evidence: Json, action: str = "", url: str = "") -> Json:
    """The facts behind an item, and the one thing that a client should offer."""
    return {
        "evidence": evidence,
        "action": {"kind": action, "url": url} if url else {"kind": "acknowledge"},
    }


def for_issue(record: Record) -> list[Json]:
    return [shapes.issue(record) | item for item in _issue_items(record)]


def _issue_items(record: Record) -> Iterator[Json]:
    match record.phase:
        case Parked(park=park, label_seen=seen):
            advice = release_advice(park.label)
            advice += "" if seen else " The label is not yet seen on the issue."
            reason, url = PARK_REASONS[park.reason], record.ticket.url if record.ticket else ""
            item = _item("parked", record.key, park.since, reason, park.statement, advice)
            yield item | _more({"reason": park.reason, "label": park.label}, "open_issue", url)
        case Held(hold=held, since=since) if held.code in NEEDING_A_PERSON:
            kind = "budget_held" if held.code in BUDGET_SETTINGS else held.code
            item = _item(kind, record.key, since, NEEDING_A_PERSON[held.code], held.text)
            yield item | _more({"reason": held.code})
    if record.pull.watch:
        yield from _escalations(record, record.pull.watch)
    for lane, cause in record.outbox.faults.items():
        clears = (
            f"It clears when the next {lane} action for this issue succeeds, or the issue ends."
        )
        yield _item("effect_failed", (record.key, lane), 0, "An action failed", cause, clears)


def _escalations(record: Record, watch: Watch) -> Iterator[Json]:
    reason, clears = "The pull request needs a person", "It clears with its cause, or on a retry."
    for kind, tally in watch.tallies.items():
        if since := tally.escalated_at:
            why = f"{ESCALATIONS[kind].capitalize()}."
            evidence = {
                "reaction_kind": UPSTREAM_KINDS[kind],
                "config_key": kind,
                "pull_request": shapes.pull_request(watch),
                "used_attempts": tally.runs,
            }
            item = _item("reaction_escalated", (record.key, kind), since, reason, why, clears)
            yield item | _more(evidence, "open_pull_request", watch.url)


def for_service(context: WorkflowContext, capacity: Capacity, swept: SweepState) -> list[Json]:
    window = capacity.spent_window
    causes = {
        "workflow_reload_failed": ("The workflow does not load", context.workflow.fault),
        "sweep_failed": ("The tracker cannot be listed", swept.error),
        "tracker_setup": (
            "The tracker is not set up as the workflow expects",
            " ".join(swept.problems),
        ),
        "access_refused": ("Sortie may not look up who is a member", swept.access_refusal),
        "spend_ceiling": (
            "A spend ceiling is reached",
            f"It resets at {time(window.resets_at)}." if window else "",
        ),
        "paused": (
            "Sortie is paused",
            "`sortie resume` lets runs start again." if capacity.is_paused else "",
        ),
    }
    items = [
        _item(kind, context.name, 0, reason, why) for kind, (reason, why) in causes.items() if why
    ]
    for name, outage in {**capacity.agent_outages, **capacity.host_outages}.items():
        items.append(_item(outage.hold.code, name, 0, f"{name} is not available", outage.hold.text))
    return [item | {"workflow": context.name} for item in items]
