"""The agent's plan for the status comment: from `report_progress`, or from its program's own."""

import json
from collections.abc import Iterable
from contextlib import suppress

from sortie_engine.core.runs.model import ChecklistItem
from sortie_engine.protocol import RunEvent

ITEMS_MAX, ITEM_MAX_CHARS = 20, 200
_PLANNING_TOOLS = ("todowrite", "write_todos", "update_plan")


def bounded(items: Iterable[tuple[str, bool]]) -> tuple[ChecklistItem, ...]:
    """Each item on one line, so that none can add to the comment around it."""
    lines = (ChecklistItem(" ".join(text.split())[:ITEM_MAX_CHARS], done) for text, done in items)
    return tuple(lines)[:ITEMS_MAX]


def in_tool_call(event: RunEvent) -> tuple[ChecklistItem, ...]:
    """The plan that the call writes, if it is one of a program's tools for that."""
    if event.kind == "tool_call" and str(event.detail.get("tool")).lower() in _PLANNING_TOOLS:
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            given = json.loads(event.text)
            return bounded(
                (
                    step.get("content") or step.get("step") or step["description"],
                    step.get("status") == "completed",
                )
                for step in given.get("todos") or given["plan"]
            )
    return ()
