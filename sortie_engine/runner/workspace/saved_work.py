"""Work that is not on the remote yet: finding it, and packing it for another workspace.

The service keeps the pack, so the work survives the loss of its folder and follows its issue to
another host.
"""

import base64

from sortie_engine.protocol import SAVED_WORK_MAX_BYTES, SavedWork
from sortie_engine.runner.confined import Confined
from sortie_engine.runner.failure import RunFailed
from sortie_engine.runner.workspace.branch import SEEN_BASE, SEEN_TIP
from sortie_engine.runner.workspace.git import Git
from sortie_engine.runner.workspace.setup_files import SetupFiles

_SAVED = "refs/sortie-saved"
_INDEX, _BUNDLE = ".git/sortie-saved-index", ".git/sortie-saved.bundle"
_ON_THE_REMOTE = ("--not", "--remotes", "--glob=refs/sortie")


async def has_unpushed_work(git: Git) -> bool:
    """Whether a Git work tree has changes, stashes or commits that no remote has."""
    if not (git.folder / ".git").exists():
        return False
    try:
        if (
            await SetupFiles(git).own_changes()
            or await git.tip("refs/stash")
            or _has_other_trees(git)
        ):
            return True
        starts = ("--ignore-missing", "HEAD", "--branches")
        return bool(await git.read("rev-list", "-1", *starts, *_ON_THE_REMOTE))
    except RunFailed:
        return True  # A repository that cannot be read may hold anything.


def _has_other_trees(git: Git) -> bool:
    """They may be out of sight, and hold anything."""
    return any(git.folder.glob(".git/worktrees/*"))


async def pack(git: Git) -> SavedWork | None:
    """The branches, the stashes and the uncommitted files. None if they are too large.

    Raises GitFailed and OSError.
    """
    setup = SetupFiles(git)
    changed = [git.folder / path for path in await setup.own_changes()]
    if sum(path.lstat().st_size for path in changed if path.exists()) > 4 * SAVED_WORK_MAX_BYTES:
        return None  # Git would store them all before their packed size is known.
    await git.copy_index(_INDEX)
    staging = git.at(git.folder, GIT_INDEX_FILE=str(git.folder / _INDEX))
    await setup.stage_the_rest(staging)
    tree = await staging.read("write-tree")
    files = await git.read("commit-tree", "--no-gpg-sign", "-p", "HEAD", "-m", "Files", tree)
    stashes = (await git.read("stash", "list", "--format=%H")).split()
    refs = {f"{_SAVED}/files": files} | {f"{_SAVED}/{n}": s for n, s in enumerate(stashes)}
    seen_tip, seen_base = await git.tip(SEEN_TIP) or "", await git.tip(SEEN_BASE) or ""
    folder = Confined(git.folder)
    try:
        for ref, commit in refs.items():
            await git.set_ref(ref, commit)
        known = filter(None, (seen_tip, seen_base))
        await git.run("bundle", "create", "-q", _BUNDLE, *refs, "--branches", "--not", *known)
        bundle = folder.read(_BUNDLE, SAVED_WORK_MAX_BYTES + 1)
    finally:
        folder.delete(_BUNDLE)
        folder.delete(_INDEX)
        for ref in refs:
            await git.set_ref(ref, None)
    if len(bundle) > SAVED_WORK_MAX_BYTES:
        return None
    return SavedWork(
        bundle=base64.b64encode(bundle).decode(),
        branch=await git.ask("symbolic-ref", "-q", "--short", "HEAD") or "",
        stashes=len(stashes),
        seen_tip=seen_tip,
        seen_base=seen_base,
        is_whole=not _has_other_trees(git)
        and not any((path / ".git").exists() for path in changed)
        and not await _has_new_links(git, seen_tip or seen_base, files),
    )


async def _has_new_links(git: Git, pushed: str, files: str) -> bool:
    """Whether the work has a nested repository or a Git LFS file, whose content git lacks."""
    links = "-G^(Subproject commit |oid sha256:)"
    return bool(
        await git.ask("diff", "--name-only", "--diff-filter=d", links, f"{pushed}...{files}")
    )


async def unpack(git: Git, saved: SavedWork) -> None:
    """Puts the work into a new clone, as it was. Raises GitFailed."""
    (folder := Confined(git.folder)).write(_BUNDLE, base64.b64decode(saved.bundle))
    try:
        refspecs = f"+{_SAVED}/*:{_SAVED}/*", "+refs/heads/*:refs/heads/*"
        await git.run("fetch", "-q", "--update-head-ok", _BUNDLE, *refspecs)
    finally:
        folder.delete(_BUNDLE)
    files = f"{_SAVED}/files"
    await git.run(
        "checkout", "-qf", *(("-B", saved.branch) if saved.branch else ("--detach",)), f"{files}^"
    )
    await git.run("read-tree", "-u", "--reset", files)
    await git.run("reset", "-q")
    for number in reversed(range(saved.stashes)):
        await git.run("stash", "store", "-m", "From an earlier run", f"{_SAVED}/{number}")
        await git.set_ref(f"{_SAVED}/{number}", None)
    await git.set_ref(files, None)
    await git.set_ref(SEEN_TIP, saved.seen_tip or None)
    await git.set_ref(SEEN_BASE, saved.seen_base or None)
