"""One job from claim to report: lock the workspace, run hooks and agent, and say how it went."""

import asyncio
import secrets
import signal
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from sortie_engine.protocol import (
    AgentJob,
    Claim,
    End,
    Failure,
    Finish,
    GitLogin,
    Job,
    Launch,
    decode,
)
from sortie_engine.runner.clock import TICK_S, AwakeClock
from sortie_engine.runner.failure import RunFailed, valid_text
from sortie_engine.runner.hooks import Hooks
from sortie_engine.runner.journal import Journal
from sortie_engine.runner.process.children import Processes
from sortie_engine.runner.service.client import Refused, ServiceClient
from sortie_engine.runner.service.heartbeat import Heartbeat
from sortie_engine.runner.session import Session, SessionParts
from sortie_engine.runner.tools import Tools
from sortie_engine.runner.triage import triage
from sortie_engine.runner.workspace.checkout import Checkout
from sortie_engine.runner.workspace.control_files import ControlFiles
from sortie_engine.runner.workspace.evidence import Inspector
from sortie_engine.runner.workspace.folder import Workspace
from sortie_engine.runner.workspace.git import Git
from sortie_engine.runner.workspace.mirror import Mirror
from sortie_engine.runner.workspace.snapshots import WorkspaceStorage

_CLAIM_WITHIN_MS = 60_000
_LOCK_WAIT_MS = 3000
_FINISH_EVENTS_MAX = 100


async def serve(
    launch: Launch, storage: type[WorkspaceStorage] = WorkspaceStorage, env: Mapping[str, str] = {}
) -> Finish | None:
    """Claims the job and carries it out. Returns the final report if it could not be delivered.

    `env` is given to every program of the run.
    """
    clock, client = AwakeClock(), ServiceClient(launch.url, launch.token)
    try:
        claim = client.call("claim", Claim(secrets.token_hex(8)))
        job = decode(Job, await clock.within(_CLAIM_WITHIN_MS, claim))
    except (Refused, TimeoutError):
        return None
    client.token = job.token
    job = replace(job, env={**env, **job.env})
    return await _Runner(launch, job, client, clock, storage(client)).run()


class _Runner:
    def __init__(
        self,
        launch: Launch,
        job: Job,
        client: ServiceClient,
        clock: AwakeClock,
        storage: WorkspaceStorage,
    ) -> None:
        self.run_id, self.storage = launch.run_id, storage
        self.job, self.client, self.clock = job, client, clock
        self.journal = Journal(clock)
        self.heartbeat = Heartbeat(client, job, self.journal, clock)
        self.processes = Processes(launch.run_id, clock)
        self.is_prepared = False
        self.checkout: Checkout | None = None

    async def run(self) -> Finish | None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(
                number, self.heartbeat.interrupt, "the runner was told to stop"
            )
        loops = [
            self.heartbeat.keep_beating(),
            self.heartbeat.keep_listening(),
            self._watch_lease_and_children(),
        ]
        tasks = [asyncio.create_task(loop) for loop in loops]
        try:
            report = await self._in_workspace()
            return None if await self._deliver(report) else self._with_progress(report)
        finally:
            for task in tasks:
                task.cancel()

    async def _watch_lease_and_children(self) -> None:
        while True:
            await asyncio.sleep(TICK_S)
            self.heartbeat.check_lease()
            self.processes.reap()

    async def _in_workspace(self) -> Finish:
        workspace = None
        try:
            workspace = await self._lock_workspace()
            hooks = Hooks(self.job, workspace.path, self.processes, self.journal)
            if self.job.agent:
                return await self._work_and_save(self.job.agent, workspace, hooks)
            if self.job.hooks:
                await self.storage.restore(workspace.path)
            if self.job.triage:
                return Finish(disposition=await triage(self.job.triage, hooks, workspace.path))
            if workspace.path.exists():
                await hooks.run("before_remove")
                await self._stop_processes()
                await asyncio.to_thread(workspace.delete)
                self.journal.note("info", "workspace removed", workspace=str(workspace.path))
            await self.storage.discard()
            return Finish()
        except (RunFailed, OSError) as fault:
            return Finish(failure=_failure(fault))
        finally:
            await self._stop_processes()
            if workspace:  # Before the report, which may start the next run at once.
                workspace.release(forget=not workspace.path.exists())

    async def _lock_workspace(self) -> Workspace:
        deadline = self.clock.now_ms() + _LOCK_WAIT_MS
        while self.clock.now_ms() < deadline:
            with suppress(BlockingIOError):
                return Workspace(self.job)
            await asyncio.sleep(0.02)
        raise RunFailed("workspace_error", "another run is using the workspace")

    async def _stop_processes(self) -> None:
        is_rushed = self.heartbeat.has_lost_lease
        await self.processes.stop_all(
            min(self.job.stop_grace_ms, self.job.lease_ms / 5 if is_rushed else 2**62)
        )

    async def _work_and_save(self, job: AgentJob, workspace: Workspace, hooks: Hooks) -> Finish:
        try:
            report = await self._work(job, workspace, hooks)
        except RunFailed as fault:  # What could not be pushed must still be kept.
            report = Finish(failure=fault.failure)
        await self._stop_processes()
        is_worth_keeping = self.is_prepared and not self.heartbeat.has_lost_lease
        if is_worth_keeping and (unsaved := await self.storage.save(workspace.path)):
            self.journal.note("warn", "workspace not saved", error=unsaved.message)
            return replace(report, failure=report.failure or unsaved)
        return report

    async def _work(self, job: AgentJob, workspace: Workspace, hooks: Hooks) -> Finish:
        files = ControlFiles(workspace.path)
        inspector = Inspector(workspace.path, self.processes, hooks.environment({}))
        parts = SessionParts(
            Tools(self.client, job.tools),
            files,
            hooks,
            inspector,
            self.processes,
            self.journal,
            self.clock,
            self.heartbeat,
        )
        work = asyncio.create_task(self._prepare_and_run(job, workspace, parts))
        stop = asyncio.create_task(self.heartbeat.must_stop.wait())
        await asyncio.wait([work, stop], return_when=asyncio.FIRST_COMPLETED)
        stop.cancel()
        work.cancel()
        await asyncio.wait([work])
        await self._stop_processes()
        if work.cancelled() or isinstance(work.exception(), Refused):
            end, failure = (
                End(self.heartbeat.stop_outcome or "cancelled"),
                self.heartbeat.stop_cause,
            )
        elif isinstance(fault := work.exception(), RunFailed | OSError):
            end, failure = End("failed"), _failure(fault)
        else:
            end, failure = work.result(), None
        if not self.is_prepared or (self.heartbeat.has_lost_lease and failure):
            return Finish(failure=failure)
        await self._after_run(end, parts)
        evidence = await inspector.verdict() if job.wants_evidence else "unknown"
        report = Finish(failure=failure, evidence=evidence, pull_request=inspector.pull_request())
        if self.checkout and self.job.repo and self.job.repo.pushes and end.outcome == "succeeded":
            return replace(
                report, pushed=await self.clock.watch(self.checkout.publish(), self._require_lease)
            )
        return report

    def _require_lease(self) -> None:
        if self.heartbeat.has_lost_lease:
            raise RunFailed("interrupted", "the run lost its lease before its work was pushed")

    async def _git_login(self) -> GitLogin:
        try:
            return decode(GitLogin, await self.client.call("git-login"))
        except Refused as refusal:
            raise RunFailed("git_failed", str(refusal)) from None

    async def _check_out(self, workspace: Workspace, hooks: Hooks) -> str:
        if not (repo := self.job.repo):
            return ""
        git = Git(self.processes, hooks.environment({}))
        mirror = Mirror(workspace.path.parent, repo.url, git, self._git_login)
        self.checkout = Checkout(repo, workspace.path, git, mirror, self.processes)
        return await self.checkout.prepare()

    async def _prepare_and_run(
        self, job: AgentJob, workspace: Workspace, parts: SessionParts
    ) -> End:
        await self.storage.restore(workspace.path)
        is_new = workspace.create()
        advice = await self._check_out(workspace, parts.hooks)
        if is_new and (failed := await parts.hooks.run("after_create")):
            await self._stop_processes()
            workspace.delete()
            raise failed
        workspace.mark_ready()
        self.journal.workspace = str(workspace.path)
        if failed := await parts.hooks.run("before_run"):
            raise failed
        self.journal.note("info", "workspace prepared", workspace=str(workspace.path))
        async with parts.tools.served(self.run_id) as tool_server:
            session = Session(job, parts, tool_server)
            await self.storage.attach(job.kind, session.agent)
            self.journal.baseline = await parts.inspector.take_baseline(job.earlier_baseline)
            self.is_prepared = True
            return await session.run(advice)

    async def _after_run(self, end: End, parts: SessionParts) -> None:
        variables = {
            "SORTIE_RUN_OUTCOME": end.outcome,
            "SORTIE_SELF_REVIEW_STATUS": end.review_status,
        }
        if end.review_summary:
            with suppress(OSError):
                path = parts.files.write("review_summary.md", end.review_summary)
                variables["SORTIE_SELF_REVIEW_SUMMARY_PATH"] = str(path)
        await parts.hooks.run("after_run", **variables)

    def _with_progress(self, report: Finish) -> Finish:
        return replace(report, progress=self.journal.report())

    async def _deliver(self, report: Finish) -> bool:
        async def send() -> None:
            while self.journal.unsent > _FINISH_EVENTS_MAX:
                await self.heartbeat.beat()
            await self.client.call("finish", self._with_progress(report))

        try:
            await self.clock.within(
                self.job.lease_ms / (20 if self.heartbeat.has_lost_lease else 2), send()
            )
        except TimeoutError:
            return False
        except Refused:
            pass  # It has ended the run already, perhaps on an earlier try of this very call.
        return True


def _failure(fault: RunFailed | OSError) -> Failure:
    if isinstance(fault, RunFailed):
        return fault.failure
    return Failure("workspace_error", valid_text(str(fault)))
