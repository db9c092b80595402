"""Git LFS: fetches the content of large files through the mirror, and uploads new content."""

import re
from collections.abc import Sequence

from sortie_engine.runner.failure import RunFailed
from sortie_engine.runner.workspace.git import Git, GitFailed
from sortie_engine.runner.workspace.mirror import Mirror
from sortie_engine.runner.workspace.remote import Remote

POINTER = re.compile(rb"version https://git-lfs\S+\noid sha256:([0-9a-f]{64})\nsize \d+\n")
_UPLOADED_AT_ONCE = 500


async def is_used(git: Git, commit: str) -> bool:
    found = await git.ask(
        "grep", "-qE", "^[^#]*filter=lfs", commit, "--", ":(glob)**/.gitattributes"
    )
    return found is not None


def content_name(oid: str) -> str:
    """Where a repository keeps that content."""
    return f"lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}"


async def fill(git: Git, mirror: Mirror, bare: Git, commits: Sequence[str]) -> None:
    """Replaces the workspace's pointers by their content. The first commit is the base.

    `bare` is an empty repository that borrows from the mirror. Raises RunFailed.
    """
    if await git.ask("lfs", "version") is None:
        text = (
            "the repository uses Git LFS, which is not installed. Install git-lfs where agents run"
        )
        raise RunFailed("repository_fault", text)
    await bare.set_ref("HEAD", commits[0])  # So `.lfsconfig` is the base's, and never an agent's.
    storage = f"lfs.storage={mirror.path / 'lfs'}"
    try:
        await mirror.remote.run(bare, "-c", storage, "lfs", "fetch", mirror.remote.url, *commits)
    except GitFailed as failed:
        text = f"the repository's Git LFS content cannot be fetched: {failed.said}"
        raise RunFailed("repository_fault", text) from None
    await git.run("lfs", "install", "--local", "--skip-repo")
    # The agent's own git has no credential, so it takes content from the mirror too.
    await git.run("config", "lfs.url", mirror.path.as_uri())
    await git.run("config", "lfs.skipDownloadErrors", "true")
    await git.at(git.folder, GIT_LFS_SKIP_SMUDGE="0").ask("lfs", "pull")


async def upload(remote: Remote, bare: Git, oids: Sequence[str]) -> None:
    """Raises GitFailed."""
    storage = f"lfs.storage={bare.folder / 'lfs'}"
    for start in range(0, len(oids), _UPLOADED_AT_ONCE):
        some = oids[start : start + _UPLOADED_AT_ONCE]
        push = ("-c", "lfs.locksVerify=false", "lfs", "push", "--object-id", remote.url, *some)
        await remote.run(bare, "-c", storage, *push)
