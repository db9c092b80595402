"""What looks like a mistake in the agent's work, but may be meant.

The agent is told of each doubt once. If it leaves things as they are, the work is pushed.
"""

import re
import tempfile

from sortie_engine.runner.workspace import gate
from sortie_engine.runner.workspace.branch import WITHDRAWN, Branch
from sortie_engine.runner.workspace.git import Git

_LEFT_DETACHED = re.compile(r"^checkout: moving from ([0-9a-f]{40,64}) to ", re.MULTILINE)
_MENTIONED = "refs/sortie/mentioned"
_NAMED_MAX = 10


async def about(git: Git, branch: Branch, fork: str) -> list[str]:
    """A paragraph for the agent on each doubt. `fork` is where HEAD leaves the base."""
    found = [
        await _conflict_markers(git, branch.tip or fork),
        await _files_that_were_ignored(git, branch.tip or fork),
        await _removed_content(git, branch),
        await _abandoned_commits(git),
    ]
    return list(filter(None, found))


def _named(paths: set[str]) -> str:
    return ", ".join(sorted(paths)[:_NAMED_MAX]) + " and more" * (len(paths) > _NAMED_MAX)


async def _conflict_markers(git: Git, since: str) -> str:
    added = await git.read("diff", "--name-only", "-z", "-G^<<<<<<< ", since, "HEAD")
    paths = await gate.with_markers(git, added.split("\0"))
    return paths and f"Conflict markers are in {paths}. Remove them, unless they belong there."


async def _files_that_were_ignored(git: Git, since: str) -> str:
    """An agent that overwrites `.gitignore` can expose a file such as `.env`."""
    if await git.ask("diff", "--quiet", since, "HEAD", "--", ".gitignore") is not None:
        return ""
    with tempfile.NamedTemporaryFile("w", errors="surrogateescape") as rules:
        print(await git.ask("show", f"{since}:.gitignore") or "", file=rules, flush=True)
        ignored = await git.read("ls-files", "-ciz", f"--exclude-from={rules.name}")
    added = await git.read("diff", "--name-only", "-z", "--diff-filter=A", since, "HEAD")
    if not (paths := set(ignored.split("\0")) & set(added.split("\0")) - {""}):
        return ""
    return (
        f"You have changed .gitignore, so that {_named(paths)} would be published. Ignore them "
        "again and take them out of your commits, unless they belong to the change."
    )


async def _removed_content(git: Git, branch: Branch) -> str:
    """An amend or a squash can carry a removed commit's files over into a new commit."""

    async def files_only_in(start: str) -> dict[str, str]:
        kept = filter(None, (branch.base_ref, branch.tip))
        only_files = "--objects", "--filter=object:type=blob"
        listed = await git.read("rev-list", *only_files, start, "--not", *kept)
        return dict(line.split(" ", 1) for line in listed.split("\n") if " " in line)

    if not (removed := await files_only_in(f"--glob={WITHDRAWN}")):
        return ""
    own = await files_only_in("HEAD")
    if not (paths := {path for name, path in own.items() if removed.get(name) == path}):
        return ""
    return (
        f"Your work would bring back {_named(paths)}, which someone has removed from the remote by "
        "force. Take that out of your commits, unless you have been asked for it."
    )


async def _abandoned_commits(git: Git) -> str:
    """Commits that were made on a detached HEAD, which was then left."""
    moves = await git.ask("reflog", "--format=%gs", "HEAD") or ""
    for commit in dict.fromkeys(_LEFT_DETACHED.findall(moves)):
        if await gate.has_changes_that_head_lacks(git, commit, "--remotes", "--glob=refs/sortie"):
            await git.set_ref(f"{_MENTIONED}/{commit}", commit)  # So that no later run asks again.
            return (
                f"You made commits on a detached HEAD, up to {commit[:12]}, and only HEAD is "
                "published. Merge them if they belong to the change."
            )
    return ""
