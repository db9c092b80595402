"""Keeps a turn open while the main agent waits for work that it has left running."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from sortie_engine.runner.agents.port import AgentContext
from sortie_engine.runner.agents.tool_calls import ToolCalls
from sortie_engine.runner.agents.turns import Turns

COMMAND_WAIT_MS = 120_000  # Nothing tells a test run from a server, which never ends.
WAKE_WAIT_MS = 10_000  # A program that wakes its agent does so at once; this is for a busy host.
_POLL_S = 0.05
_WAKE_PROMPT = "Your sub-agents have finished. Go on with the task, using their results."


class Background:
    """The sub-agents and background commands of one session, as the adapter's reader finds them.

    The reader calls `idle` when the main agent has answered, and `busy` when it starts again.
    The turn then ends once no sub-agent runs and the main agent has seen all their results.
    """

    def __init__(
        self,
        context: AgentContext,
        turns: Turns,
        tools: ToolCalls,
        send: Callable[[str], Coroutine[Any, Any, None]],
    ) -> None:
        self._context, self._turns, self._tools, self._send = context, turns, tools, send
        self.sub_agents: frozenset[str] = frozenset()
        self.commands: Collection[str] = ()
        """The running commands whose end would make the program wake the main agent."""
        self.unseen_results: dict[str, str] = {}
        """By sub-agent. Any that are left when all is quiet are sent to the main agent."""
        self._command_deadlines: dict[str, float] = {}
        self._wake_deadline = 0.0
        self._waiting: asyncio.Task[None] | None = None

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Surrounds a turn, so that no wait and no count of tool calls outlasts it."""
        try:
            yield
        finally:
            self.busy()
            self._command_deadlines.clear()
            self._tools.end_turn()

    def set_sub_agents(self, running: Collection[str]) -> None:
        self.sub_agents = frozenset(running)
        self._tools.count_sub_agents(len(self.sub_agents))

    def expect_wake(self, is_expected: bool = True) -> None:
        """Says whether the program is about to start the main agent again by itself."""
        self._wake_deadline = self._context.clock.now_ms() + WAKE_WAIT_MS if is_expected else 0

    def busy(self) -> None:
        """The main agent is at work, so the turn goes on until the next `idle`."""
        self.expect_wake(False)
        if self._waiting:
            self._waiting.cancel()
            self._waiting = None

    def idle(self) -> None:
        """The main agent has answered. The turn ends now, or when nothing is left to wait for."""
        if not self._turns.is_running:
            return
        if not self._must_wait() and not self.unseen_results:
            self._turns.idle()  # At once, as the program may exit right after its answer.
        elif not self._waiting:
            self._waiting = asyncio.create_task(self._wait())

    async def _wait(self) -> None:
        with self._turns.failing():
            while self._must_wait():
                self._context.journal.note_activity()  # Silence is to be expected here.
                await asyncio.sleep(_POLL_S)
            self._waiting = None
            if results := list(self.unseen_results.values()):
                self.unseen_results.clear()
                await self._turns.steer(lambda: self._send("\n\n".join([_WAKE_PROMPT, *results])))
            else:
                self._turns.idle()

    def _must_wait(self) -> bool:
        now = self._context.clock.now_ms()
        if self.sub_agents or self._turns.is_sending or now < self._wake_deadline:
            return True
        # Each command is waited for once in a turn, however often the agent wakes meanwhile.
        deadlines = [
            self._command_deadlines.setdefault(command, now + COMMAND_WAIT_MS)
            for command in self.commands
        ]
        return now < max(deadlines, default=0) and not self._context.has_signalled()
