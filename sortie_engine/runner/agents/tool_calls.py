"""Writes an agent's tool calls into the transcript, and counts those in flight."""

import json
import time

from sortie_engine.runner.agents.values import label
from sortie_engine.runner.journal import Journal

_PLAN = "update_plan"


class ToolCalls:
    """Programs report some states more than once. Each start and end is written once."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._open: dict[str, tuple[str, float]] = {}
        self._in_flight: set[str] = set()
        self._sub_agents = 0

    def begin(self, call: str, name: object, arguments: object) -> None:
        if call not in self._open:
            self._open[call] = label(name), time.monotonic()
            self._journal.note("tool_call", _text(arguments), tool=label(name))
            self._in_flight.add(call)
            self._report()

    def end(self, call: str, output: object, *, failed: bool) -> None:
        if call in self._open:
            name, began = self._open.pop(call)
            took = round((time.monotonic() - began) * 1000)
            result = "error" if failed else "success"
            self._journal.note(
                "tool_result", _text(output), tool=name, duration_ms=took, result=result
            )
            self._in_flight.discard(call)
            self._report()

    def show_plan(self, steps: object) -> None:
        """For a program that announces its plan by other means than a tool call."""
        self.begin(_PLAN, _PLAN, {"plan": steps})
        self.end(_PLAN, "", failed=False)

    def leave_running(self, call: str) -> None:
        """Stops counting a call that the agent no longer waits for. Its end is still written."""
        self._in_flight.discard(call)
        self._report()

    def count_sub_agents(self, running: int) -> None:
        """A sub-agent in the background outlasts the call that started it."""
        self._sub_agents = running
        self._report()

    def end_turn(self) -> None:
        """Stops counting open calls, whose end may never be reported. A late end is written."""
        self._in_flight.clear()
        self.count_sub_agents(0)

    def _report(self) -> None:
        self._journal.tools_in_flight = len(self._in_flight) + self._sub_agents


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
