"""Writes an agent's tool calls into the transcript."""

import json
import time

from sortie_engine.runner.agents.values import label
from sortie_engine.runner.journal import Journal


class ToolCalls:
    """Programs report some states more than once. Each start and end is written once."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._open: dict[str, tuple[str, float]] = {}

    def begin(self, call: str, name: object, arguments: object) -> None:
        if call not in self._open:
            self._open[call] = label(name), time.monotonic()
            self._journal.note("tool_call", _text(arguments), tool=label(name))

    def end(self, call: str, output: object, *, failed: bool) -> None:
        if call in self._open:
            name, began = self._open.pop(call)
            took = round((time.monotonic() - began) * 1000)
            result = "error" if failed else "success"
            self._journal.note(
                "tool_result", _text(output), tool=name, duration_ms=took, result=result
            )


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
