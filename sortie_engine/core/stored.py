"""Reads a stored record, upgrading one that an earlier release wrote.

A record is upgraded each time it is read, and stored in the present format with its next change.
Format 1 had the same fields, but flat, and worked a run's cause out anew wherever it was needed.
"""

import json
from typing import Any

from sortie_engine.core.dispatch import cause
from sortie_engine.core.record import Record
from sortie_engine.protocol import decode, encode

Json = dict[str, Any]

# For each part, its fields and what format 1 called them.
_RECORD_PARTS = {
    "sync": {
        name: name
        for name in ("ticket", "blockers", "epoch", "read_at", "rereads", "expected", "own_writes")
    },
    "trust": {name: name for name in ("approval", "last_gesture", "commanded", "unattended")},
    "comments": {
        "commands_from": "commands_from",
        "commands_done": "commands_done",
        "fingerprint": "comments_seen",
        "delivered": "given",
    },
    "plan": {name: name for name in ("retry", "hop", "release")},
    "budget": {"totals": "totals", "announced": "budget_announced"},
    "history": {name: name for name in ("last_run", "sessions_begun", "absences")},
    "workspace": {"path": "workspace"}
    | {name: name for name in ("host", "repo", "baseline", "pushed", "summaries")},
    "pull": {"request": "pull_request", "watch": "watch", "feedback": "feedback"},
    "outbox": {"effects": "outbox", "made": "effects_made", "faults": "faults"},
}
_RUN_PARTS = {
    "steps": {"number": "step"}
    | {
        name: name
        for name in ("doing", "turn", "last_prompt_at", "signal", "statement", "review", "failure")
    },
    "inbox": {
        name: name for name in ("offered", "unheard", "steering", "steers", "unsteerable_step")
    },
    "activity": {
        name: name for name in ("progress_seq", "event_seq", "last_event", "last_event_at", "tool")
    },
    "tool_use": {
        "tracker_writes": "tracker_writes",
        "notifications": "notices",
        "moved_to": "moved_to",
    },
    "cause": {name: name for name in ("trigger", "attempt", "release")},
}


def read_record(text: str) -> Record:
    """Raises ValueError for a damaged one."""
    try:
        return decode(Record, text)
    except ValueError:
        stored = json.loads(text)
        if not isinstance(stored, dict) or stored.get("format") != 1:
            raise
    try:
        return _from_format_1(stored)
    except (LookupError, TypeError, AttributeError) as fault:
        raise ValueError(f"not a record of format 1: {fault!r}") from None


def _grouped(flat: Json, parts: dict[str, dict[str, str]]) -> Json:
    """Decoding ignores the flat fields that are left beside the parts."""
    return flat | {
        part: {name: flat[old] for name, old in fields.items() if old in flat}
        for part, fields in parts.items()
    }


def _from_format_1(old: Json) -> Record:
    new, phase = _grouped(old, _RECORD_PARTS) | {"format": 2}, old["phase"]
    if phase["kind"] == "chore":
        phase["kind"] = "maintenance"
    if "lease" in phase and phase["lease"].get("host"):
        phase["lease"]["launcher"] = "ssh"
    if "run" in phase:
        # The feedback and the hop that started the run stay in the record until it ends.
        before_the_run = decode(Record, json.dumps(new | {"phase": {"kind": "idle"}}))
        phase["run"] = run = _grouped(phase["run"], _RUN_PARTS)
        run["cause"] = json.loads(encode(cause.of_next_run(before_the_run))) | run["cause"]
    for tally in old["watch"]["tallies"].values() if old.get("watch") else ():
        if tally["handled"] and not tally["runs"]:  # As a triage script's "handled" left it.
            tally["dismissed"] = tally["handled"][-1]
    return decode(Record, json.dumps(new))
