"""The issue's branch in the workspace: brought up to date before a run, and pushed after it."""

from functools import partial
from pathlib import Path

from sortie_engine.protocol import Pushed, RepoJob
from sortie_engine.runner.failure import RunFailed
from sortie_engine.runner.process.children import Processes
from sortie_engine.runner.workspace.git import Git
from sortie_engine.runner.workspace.mirror import Mirror

_UNSIGNED = ("--no-gpg-sign", "--no-verify", "-q")
_FIND_MARKERS = ("--literal-pathspecs", "grep", "-qE", "^(<{7}|>{7}) ", "--")
_THEIRS = "refs/sortie/theirs"  # The branch's last tip that was made outside this workspace.


class Checkout:
    """The workspace's clone, which reaches the remote only through the mirror.

    Each method raises RunFailed.
    """

    def __init__(
        self, job: RepoJob, path: Path, git: Git, mirror: Mirror, processes: Processes
    ) -> None:
        self._job, self._path, self._mirror, self._processes = job, path, mirror, processes
        self._run, self._ask = partial(git.run, path), partial(git.ask, path)
        self._remote, self._base = f"refs/remotes/origin/{job.branch}", job.base
        self._seen_by_agent: str | None = None

    async def _tip(self, ref: str) -> str | None:
        return await self._ask("rev-parse", "-q", "--verify", f"{ref}^{{commit}}")

    async def _contains(self, ref: str, commit: str) -> bool:
        return await self._ask("merge-base", "--is-ancestor", commit, ref) is not None

    async def _fetch(self) -> None:
        await self._run(
            "fetch", "-q", "--prune", str(self._mirror.path), "+refs/heads/*:refs/remotes/origin/*"
        )

    async def prepare(self) -> str:
        """Clones or updates the branch. Returns what the agent must be told first, if anything."""
        job, is_new = self._job, not any(self._path.iterdir())
        if not is_new and not (
            (self._path / ".git").exists()
            and await self._ask("config", "remote.origin.url") == job.url
        ):
            text = f"{self._path} is not a clone of {job.url}. Save what you need, and delete it"
            raise RunFailed("invalid_workspace", text)
        async with self._mirror.locked():
            await self._mirror.update()
            self._base = job.base or await self._mirror.run("symbolic-ref", "--short", "HEAD")
            if is_new:
                await self._run("clone", "-q", "--no-checkout", str(self._mirror.path), ".")
            else:
                await self._fetch()
        if self._base == job.branch or not await self._tip(f"refs/remotes/origin/{self._base}"):
            raise RunFailed(
                "git_failed", f'cannot start from "{self._base}". Set pull_request.base'
            )
        tip = await self._tip(self._remote)
        if tip and (is_new or not await self._contains("HEAD", tip)):
            await self._run("update-ref", _THEIRS, tip)
        if is_new:
            await self._set_up(tip or f"refs/remotes/origin/{self._base}")
        elif tip and not await self._merge(tip):
            return f"origin/{job.branch} has commits that conflict with yours. Merge it first."
        self._seen_by_agent = tip
        return ""

    async def _set_up(self, start: str) -> None:
        await self._run("remote", "set-url", "origin", self._job.url)
        await self._run("checkout", "-q", "--no-track", "-B", self._job.branch, start)
        for key, value in (("user.name", "Sortie"), ("user.email", "sortie@localhost")):
            if not await self._ask("config", key):
                await self._run("config", key, value)

    async def _merge(self, tip: str, *options: str) -> bool:
        if await self._tip("MERGE_HEAD"):  # An earlier run left one half done; that is kept.
            return await self._contains("HEAD", tip)
        if await self._ask("merge", "--no-edit", *_UNSIGNED, *options, tip) is not None:
            return True
        await self._ask("merge", "--abort")
        return False

    async def publish(self) -> Pushed | None:
        """Commits what is left and pushes. None if the branch has nothing that the base lacks."""
        await self._commit()
        await self._processes.stop_all(0)  # Nothing that the agent set up may see the credential.
        async with self._mirror.locked():
            await self._mirror.update()
            await self._fetch()
            tip = await self._tip(self._remote)
            if await self._contains(f"refs/remotes/origin/{self._base}", "HEAD"):
                return None
            if tip and tip != self._seen_by_agent:
                await self._run("update-ref", _THEIRS, tip)
            if tip and not await self._contains("HEAD", tip) and not await self._join(tip):
                raise RunFailed("git_failed", f"{self._job.branch} has new commits that conflict")
            if is_news := await self._tip("HEAD") != tip:
                await self._processes.stop_all(0)
                await self._mirror.push(self._path, self._job.branch)
        return Pushed(self._job.branch, self._base, is_news)

    async def _join(self, tip: str) -> bool:
        """The agent's rewrite of its own commits stands. A person's changes are merged back in."""
        theirs = await self._tip(_THEIRS)
        is_own_rewrite = not theirs or await self._contains("HEAD", theirs)
        return await self._merge(tip, *(("-s", "ours") if is_own_rewrite else ()))

    async def _commit(self) -> None:
        if any((self._path / ".git" / name).exists() for name in ("rebase-merge", "rebase-apply")):
            raise RunFailed("git_failed", "the agent left a rebase unfinished")
        is_merging = await self._tip("MERGE_HEAD")
        conflicted = await self._ask("diff", "--name-only", "--diff-filter=U", "-z") or ""
        paths = list(filter(None, conflicted.split("\0")))
        if paths and await self._ask(*_FIND_MARKERS, *paths) is not None:
            raise RunFailed("git_failed", "the agent left a conflict unresolved")
        await self._run("add", "-A")
        await self._run(
            "rm", "-rq", "--cached", "--ignore-unmatch", "--", ".sortie/mcp.json", ".sortie/status"
        )
        if is_merging or await self._ask("diff", "--cached", "--quiet") is None:
            await self._run("commit", *_UNSIGNED, "-m", self._job.message)
