"""Keeps the issue's branch in step with the remote: its base, people's commits, and their removals.

Sortie never pushes by force, so whatever differs between the two must be settled here.
"""

from sortie_engine.runner.workspace.git import Git

SEEN_TIP, SEEN_BASE = "refs/sortie/seen", "refs/sortie/seen-base"
"""Where the branch and its base were on the remote when this workspace last looked."""
WITHDRAWN = "refs/sortie/withdrawn"
"""Under it, tips that were on the remote and must not return: removed by force, or squashed."""
_THEIRS = "refs/sortie/theirs"  # The branch's last tip that was made outside this workspace.
_PUSHED = "refs/sortie/pushed"  # What this workspace last pushed.
_IN_PROGRESS = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "sequencer": "cherry-pick",
    "BISECT_LOG": "bisect",
}


class Branch:
    """It works on the workspace's refs, which must have been fetched. Raises GitFailed."""

    def __init__(self, git: Git, name: str, base: str) -> None:
        self._git, self.name, self.base = git, name, base
        self.tip: str | None = None  # On the remote.
        self._tip_shown_to_agent: str | None = None

    @property
    def base_ref(self) -> str:
        return f"refs/remotes/origin/{self.base}"

    @property
    def remote_ref(self) -> str:
        return f"refs/remotes/origin/{self.name}"

    def unfinished_operation(self) -> str:
        """The name of a git command that has stopped halfway and awaits `--continue`, if any."""
        folder = self._git.folder / ".git"
        return next((what for name, what in _IN_PROGRESS.items() if (folder / name).exists()), "")

    async def find_tip(self, merged_commit: str) -> None:
        """Reads the remote's tip. A branch that has been merged is left for one with a new name."""
        while (tip := await self._git.tip(self.remote_ref)) and await self._was_squashed(
            tip, merged_commit
        ):
            await self._git.set_ref(f"{WITHDRAWN}/{tip}", tip)
            stem, _, number = self.name.partition(".")
            self.name = f"{stem}.{int(number or 1) + 1}"
        self.tip = tip

    async def _was_squashed(self, tip: str, merged_commit: str) -> bool:
        """Whether the base has the branch's changes without its commits."""
        git = self._git
        fork = await git.ask("merge-base", tip, self.base_ref)
        if not fork or fork == tip:
            return False
        is_known = merged_commit and not await git.contains(self.base_ref, merged_commit)
        if is_known and await git.contains(tip, merged_commit):
            return True
        if (
            fork == await git.tip(self.base_ref)
            or await git.ask("diff", "--quiet", fork, tip) == ""
        ):
            return False
        whole = await git.read("commit-tree", "--no-gpg-sign", "-p", fork, "-m.", f"{tip}^{{tree}}")
        # `cherry` marks with "+" each commit whose change the base lacks.
        return any(["+" not in await git.read("cherry", self.base_ref, t) for t in (whole, tip)])

    async def check_out_anew(self) -> None:
        await self._git.run(
            "checkout", "-qf", "--no-track", "-B", self.name, self.tip or self.base_ref
        )
        if self.tip:
            await self._git.set_ref(_THEIRS, self.tip)
        self._tip_shown_to_agent = self.tip
        await self._mark_seen()

    async def catch_up(self) -> list[str]:
        """Brings a workspace with earlier work up to date. Returns what the agent must be told."""
        git, tip = self._git, self.tip
        advice = await self.drop_withdrawn()
        if operation := self.unfinished_operation():
            return [*advice, f"An earlier run left a {operation} unfinished. Finish or abort it."]
        is_own_rewrite = tip == await git.tip(_PUSHED) and await self._has_peoples_commits()
        if tip and not is_own_rewrite and not await git.contains("HEAD", tip):
            await git.set_ref(_THEIRS, tip)
            if not await self._merge(tip):
                conflict = (
                    f"origin/{self.name} has commits that conflict with yours. Merge it first."
                )
                return [*advice, conflict]
        self._tip_shown_to_agent = tip
        return [*advice, *await self.follow_base()]

    async def follow_base(self) -> list[str]:
        """Moves a branch with no commits of its own to the base. Otherwise tells the agent."""
        git = self._git
        if (behind := await git.ask("rev-list", "--count", f"HEAD..{self.base_ref}") or "0") == "0":
            return []
        if await git.ask("merge", "-q", "--ff-only", self.base_ref) is not None:
            return [f"The workspace has been brought up to date with origin/{self.base}."]
        return [
            f"origin/{self.base} has moved on: it has {behind} commit(s) that your branch lacks. "
            "Merge it if your work depends on them."
        ]

    async def drop_withdrawn(self) -> list[str]:
        """Moves this workspace's own commits off any that have since left the remote."""
        git, onto, advice = self._git, self.tip or self.base_ref, []
        seen, seen_base = await git.tip(SEEN_TIP), await git.tip(SEEN_BASE)
        if (
            seen
            and not await git.contains(onto, seen)
            and not await git.contains(self.base_ref, seen)
        ):
            await git.set_ref(_THEIRS, None)
            await self._withdraw(seen, onto)
            advice.append(
                f"The commits that were pushed before, up to {seen[:12]}, have been merged, "
                f"rewritten or removed on the remote. Do not bring them back. Your work now builds "
                f"on {onto.removeprefix('refs/remotes/')}."
            )
        elif seen_base and not self.tip and not await git.contains(self.base_ref, seen_base):
            fork = await git.ask("merge-base", "HEAD", seen_base)
            if fork and not await git.contains(self.base_ref, fork):
                await self._withdraw(fork, self.base_ref)
                advice.append(
                    f"The base has been replaced. Your work now builds on origin/{self.base}."
                )
        await self._mark_seen()
        return [*advice, *filter(None, [await self.withdrawn_in_head()])]

    async def _withdraw(self, commit: str, onto: str) -> None:
        git = self._git
        await git.set_ref(f"{WITHDRAWN}/{commit}", commit)
        is_busy = self.unfinished_operation() or await git.tip("MERGE_HEAD")
        if is_busy or not await git.contains("HEAD", commit):
            return
        if await git.ask("rebase", "-q", "--autostash", "--onto", onto, commit) is None:
            await git.ask("rebase", "--abort")

    async def newest_withdrawn_in(self, ref: str) -> str | None:
        git, kept = self._git, [self.base_ref, *filter(None, [self.tip])]
        withdrawn = set((await git.read("rev-list", f"--glob={WITHDRAWN}", "--not", *kept)).split())
        own = (await git.ask("rev-list", ref, "--not", *kept) or "").split() if withdrawn else []
        return next((commit for commit in own if commit in withdrawn), None)

    async def withdrawn_in_head(self) -> str:
        """What the agent must do about withdrawn commits that HEAD still has, if it has any."""
        if not (newest := await self.newest_withdrawn_in("HEAD")):
            return ""
        onto = f"origin/{self.name if self.tip else self.base}"
        return (
            f"Your branch holds commits that have been removed or merged on the remote, and must "
            f"not be pushed again. Move your own off them: git rebase --onto {onto} {newest}"
        )

    async def join_remote(self) -> bool:
        """Makes HEAD a descendant of the remote's tip. Returns False if that conflicts.

        The agent's rewrite of its own commits stands. A person's changes are merged back in.
        """
        git, tip = self._git, self.tip
        if tip and tip != self._tip_shown_to_agent:
            await git.set_ref(_THEIRS, tip)
        if not tip or await git.contains("HEAD", tip):
            return True
        is_own_rewrite = await self._has_peoples_commits()
        return await self._merge(tip, *(("-s", "ours") if is_own_rewrite else ()))

    async def _has_peoples_commits(self) -> bool:
        """Whether HEAD has all that was pushed to the branch from outside this workspace."""
        theirs = await self._git.tip(_THEIRS)
        return not theirs or await self._git.contains("HEAD", theirs)

    async def mark_pushed(self, commit: str) -> None:
        """Notes the push, and returns to the issue's branch if the agent had left it."""
        self.tip = self._tip_shown_to_agent = commit
        await self._git.set_ref(self.remote_ref, commit)
        await self._git.set_ref(SEEN_TIP, commit)
        await self._git.set_ref(_PUSHED, commit)
        await self._git.ask("checkout", "-q", "--no-track", "-B", self.name)

    async def _mark_seen(self) -> None:
        await self._git.set_ref(SEEN_BASE, self.base_ref)
        await self._git.set_ref(SEEN_TIP, self.tip)

    async def _merge(self, tip: str, *options: str) -> bool:
        git = self._git
        if await git.tip("MERGE_HEAD"):  # An earlier run left one half done; that is kept.
            return False
        if (
            await git.ask("merge", "-q", "--no-edit", "--no-gpg-sign", "--ff", *options, tip)
            is not None
        ):
            return True
        await git.ask("merge", "--abort")
        return False
