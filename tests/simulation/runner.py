"""A runner that keeps to the protocol, with an agent that does whatever the seed says."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from sortie_engine.control.ports.store import StoreError
from sortie_engine.control.runners import calls
from sortie_engine.protocol import (
    Claim,
    End,
    Failure,
    Finish,
    Progress,
    Pushed,
    StepReport,
    ToolCall,
    Usage,
)
from sortie_engine.tools.calls import answer_run

TOKENS_PER_TURN = 100
_STATUSES = ["needs-human-review"] * 4 + ["no-change-needed", "blocked\nWhy?", ""]
_FAILURES = ["turn_failed", "turn_failed", "credential_refused", "turn_refused"]


class Runner:
    def __init__(self, world, grant):
        self.world, self.grant = world, grant
        self.is_working = self.was_harmed = self.has_claimed = self._has_succeeded = False
        self.cut_off_until, self.undelivered_report = 0, None
        self.tokens = self.tokens_acknowledged = self._seq = self._heard = 0
        self._renewed_at, self._lease = world.now(), world.workflow.config.worker.lease_ms
        self._task = world.spawn(self._live())

    @property
    def is_alive(self):
        return not self._task.done() and not self._task.cancelling()

    @property
    def is_cut_off(self):
        return self.world.now() < self.cut_off_until

    def kill(self):
        self.is_working, self.was_harmed = False, True
        self._task.cancel()

    def _progress(self):
        self._seq += 1
        usage = (Usage("model", output_tokens=self.tokens, cost_usd=self.tokens / 1000),)
        return Progress(self._seq, usage, "session", "/workspace", self._heard)

    async def _call(self, handler, message):
        while True:
            sent_at = self.world.now()
            if not self.is_cut_off:
                with suppress(StoreError, TimeoutError):
                    answer = await self.world.request(handler, self.grant, message)
                    self._renewed_at = max(self._renewed_at, sent_at)
                    self.tokens_acknowledged = max(self.tokens_acknowledged, _tokens_in(message))
                    return answer
            await asyncio.sleep(0.5)

    async def _live(self):
        with suppress(calls.RunOver, TimeoutError):
            async with asyncio.timeout(60):
                job = await self._call(calls.claim, Claim(str(self.world.runners.index(self))))
            self.has_claimed = True
            report = await self._supervise() if job.agent else Finish()
            if job.repo and self._has_succeeded and report.evidence == "work":
                self.world.push(self.grant.issue_id)
                report = replace(report, pushed=Pushed(job.repo.branch, "main", is_news=True))
            try:
                async with asyncio.timeout(self._lease / 4000):
                    await self._call(calls.finish, report)
            except TimeoutError:
                self.undelivered_report = report

    async def _supervise(self):
        self.is_working = True
        self.world.promises.on_agent_start(self)
        chores = [self.world.spawn(self._converse()), self.world.spawn(self._beat())]
        try:
            while (left := self._renewed_at + self._lease * 0.7 - self.world.now()) > 0:
                if (await asyncio.wait(chores, timeout=left / 1000, return_when="FIRST_COMPLETED"))[
                    0
                ]:
                    evidence = "none" if self.world.chance("no_work") else "work"
                    return Finish(self._progress(), evidence=evidence)
            self.was_harmed = True
            return Finish(self._progress(), Failure("interrupted", "the lease ran out"))
        finally:
            self.is_working = False
            for chore in chores:
                chore.cancel()

    async def _beat(self):
        with suppress(calls.RunOver):
            while True:
                await asyncio.sleep(self._lease / 8000)
                if (await self._call(calls.progress, self._progress())).stop:
                    return

    async def _converse(self):
        world, report = self.world, StepReport(0, self._progress())
        with suppress(calls.RunOver):
            while not isinstance(told := await self._call(calls.next_step, report), End):
                world.promises.prompts += told.prompt
                self._heard = report.step + 1
                if self.grant.issue_id == "1" and world.workflow.config.rule("split"):
                    await self._split()
                await asyncio.sleep(world.random.choice([0.01, 0.5, 3, 12]))
                self.tokens += TOKENS_PER_TURN
                failure = (
                    Failure(world.random.choice(_FAILURES), "simulated")
                    if world.chance("agent_failure")
                    else None
                )
                status = world.random.choice(_STATUSES) if world.is_faulty else _STATUSES[0]
                if "`changes`" in told.prompt and status == _STATUSES[0]:
                    status = world.random.choice(["changes", "changes", "fine"])
                status += "\nA plan." * ("A person approves" in told.prompt)
                report = StepReport(self._heard, self._progress(), failure, status)
            self._has_succeeded = told.outcome == "succeeded"

    async def _split(self):
        earlier = []
        for title in ("First", "Second"):
            arguments = {"operation": "create_issue", "title": title, "body": "Do it."}
            call = ToolCall("tracker_api", arguments | {"blocked_by": earlier})
            if not (answer := await self._call(answer_run, call))["success"]:
                return
            earlier = [answer["data"]["id"]]


def _tokens_in(message):
    progress = getattr(message, "progress", message)
    return sum(usage.output_tokens for usage in getattr(progress, "usage", ()))
