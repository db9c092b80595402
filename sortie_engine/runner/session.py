"""Drives the agent through the instructions that the service gives."""

import asyncio
import json
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from sortie_engine import child_env, kinds, protocol
from sortie_engine.protocol import AgentJob, CommandResult, End, StepReport, Turn, Verify
from sortie_engine.runner.agents.port import Agent, AgentContext, AgentKind
from sortie_engine.runner.clock import AwakeClock
from sortie_engine.runner.failure import RunFailed
from sortie_engine.runner.hooks import Hooks
from sortie_engine.runner.journal import Journal
from sortie_engine.runner.process.children import Processes
from sortie_engine.runner.service.heartbeat import Heartbeat
from sortie_engine.runner.tools import Tools
from sortie_engine.runner.workspace.control_files import ControlFiles
from sortie_engine.runner.workspace.evidence import Inspector

_STATUS, _VERDICT = "status", "review_verdict.json"
_VERDICT_MAX_BYTES = _CHECK_OUTPUT_MAX_BYTES = 64 * 1024


@dataclass(frozen=True, slots=True)
class SessionParts:
    """The parts of the runner that a session uses, which also serve before and after it."""

    tools: Tools
    files: ControlFiles
    hooks: Hooks
    inspector: Inspector
    processes: Processes
    journal: Journal
    clock: AwakeClock
    heartbeat: Heartbeat


class Session:
    """One run of the agent: turns and self-review checks, until the service says to end."""

    def __init__(self, job: AgentJob, parts: SessionParts, tool_server: dict[str, Any]) -> None:
        self._job, self._parts = job, parts
        kind: AgentKind | None = kinds.find("agents", job.kind)
        if kind is None:
            raise RunFailed("agent_not_found", f'the runner has no agent kind "{job.kind}"')
        servers = {**job.mcp_servers, protocol.TOOL_SERVER: tool_server}
        parts.files.write(".gitignore", "*\n")
        parts.files.delete(_STATUS, _VERDICT, "review_summary.md")
        config = parts.files.write("mcp.json", json.dumps({"mcpServers": servers}))
        parts.journal.note("output", "mcp config written")
        login = child_env.select(os.environ, kind.login_variables(os.environ))
        context = AgentContext(
            job=job,
            workspace=parts.files.path.parent,
            env=parts.hooks.environment(login | job.login | job.env),
            mcp_servers=servers,
            mcp_config=config,
            processes=parts.processes,
            journal=parts.journal,
            clock=parts.clock,
            tools_were_listed=parts.tools.were_listed,
        )
        self._agent: Agent = kind.open(context, kind.settings.model_validate(job.settings))

    @property
    def agent(self) -> Agent:
        return self._agent

    async def run(self, advice: str) -> End:
        """Carries out instructions until `End`. `advice` goes into the first prompt.

        Raises RunFailed if the agent cannot start, and Refused.
        """
        journal = self._parts.journal
        await self._agent.start(self._job.resume)  # It warms up while the prompt is being made.
        journal.note("info", "agent session started")
        report = StepReport(step=0, advice=advice)
        while not isinstance(instruction := await self._parts.heartbeat.next(report), End):
            journal.step = report.step + 1
            report = StepReport(journal.step)
            try:
                if isinstance(instruction, Turn):
                    report = await self._turn(instruction, report)
                else:
                    report = await self._verify(instruction, report)
            except RunFailed as failed:
                report = replace(report, failure=failed.failure)
        if report.failure is None and instruction.outcome != "cancelled":
            with suppress(TimeoutError):
                await self._parts.clock.within(self._job.read_timeout_ms, self._agent.close())
        return instruction

    async def _turn(self, turn: Turn, report: StepReport) -> StepReport:
        job, journal, clock = self._job, self._parts.journal, self._parts.clock
        deadline = clock.now_ms() + job.turn_timeout_ms

        def check() -> None:
            if clock.now_ms() >= deadline:
                raise RunFailed("turn_timeout", f"the turn ran past {job.turn_timeout_ms} ms")
            if 0 < job.stall_timeout_ms <= clock.now_ms() - journal.last_activity_at:
                journal.note("warn", "stall detected, cancelling worker")
                raise RunFailed("stalled", f"the agent was silent for {job.stall_timeout_ms} ms")

        if turn.new_session:
            await self._agent.start("")
        with suppress(OSError):  # A comment can bring another turn after a signal.
            self._parts.files.delete(_STATUS)
        journal.note_activity()
        await clock.watch(self._steered_turn(turn.prompt), check)
        status = self._read(_STATUS, protocol.STATUS_MAX_BYTES + 1)
        return replace(
            report,
            status=status[: protocol.STATUS_MAX_BYTES].decode(errors="ignore"),
            status_is_cut=len(status) > protocol.STATUS_MAX_BYTES,
            verdict=self._read(_VERDICT, _VERDICT_MAX_BYTES).decode("utf-8-sig", errors="replace"),
        )

    async def _steered_turn(self, prompt: str) -> None:
        journal, busy = self._parts.journal, asyncio.Lock()

        async def steer() -> None:
            while order := await self._parts.heartbeat.steers.get():
                if order.step == journal.step:
                    async with busy:
                        journal.note("info", "comment passed to the running turn")
                        journal.is_urgent.set()
                        was_heard = False
                        with suppress(RunFailed):  # The turn itself reports that.
                            was_heard = await self._agent.steer(order.text)
                        journal.steered(order.number, was_heard)

        steering = asyncio.create_task(steer())
        try:
            await self._agent.turn(prompt)
            await busy.acquire()  # The turn's report must say how a steer under way has ended.
        finally:
            steering.cancel()

    def _read(self, name: str, max_bytes: int) -> bytes:
        try:
            return self._parts.files.read(name, max_bytes)
        except OSError as fault:
            self._parts.journal.note(
                "warn", f".sortie/{name} is unreadable or a link", error=str(fault)
            )
            return b""

    async def _verify(self, verify: Verify, report: StepReport) -> StepReport:
        parts, checks = self._parts, []
        parts.files.delete(_STATUS, _VERDICT)
        diff = await parts.inspector.diff(verify.max_diff_bytes)
        # The commands run the agent's code, so they get its variables, less its login.
        env, workspace = parts.hooks.environment(self._job.env), parts.files.path.parent
        for command in verify.commands:
            argv, limit = ("/bin/sh", "-c", command), verify.timeout_ms
            began = parts.clock.now_ms()
            done = await parts.processes.run(
                argv, workspace, env, limit, tail_bytes=_CHECK_OUTPUT_MAX_BYTES
            )
            checks.append(
                CommandResult(
                    command, done.exit_code, done.text, round(parts.clock.now_ms() - began)
                )
            )
        return replace(report, diff=diff, checks=tuple(checks))
