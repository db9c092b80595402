"""Signs the commits that are about to be pushed, and says whose they are.

That makes copies with the same files. It happens outside the sandbox, where the key is.
"""

import os
import re
from pathlib import Path
from typing import Self

from sortie_engine.protocol import Credit
from sortie_engine.runner.confined import Confined, is_real_folder
from sortie_engine.runner.workspace.git import Git, GitFailed

_SETTINGS = r"^(commit\.gpgsign|user\.signingkey|gpg\..*)$"
_PERSON = re.compile(r"^(author|committer) (.*?) ?<(.*)> (.*)$", re.MULTILINE)
_NOBODY = {
    f"GIT_{r}_{part}": "sortie" for r in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")
}
_PARENT = re.compile(r"^parent (\w+)$", re.MULTILINE)
_TIMEOUT_MS = 120_000
_RETURNED = ".git/sortie-signed.pack"
_FIX = "Make the signing key usable without a prompt, or turn commit.gpgSign off"


class Signer:
    def __init__(self, options: list[str]) -> None:
        self.options = options

    @classmethod
    async def if_wanted(cls, workspace: Git, outside: Git) -> Self | None:
        """It follows the user's settings, and those that the workflow's hooks have made."""
        if (local := workspace.boundary.trusted_git_settings()) is None:
            listed = await workspace.ask("config", "-z", "--get-regexp", _SETTINGS) or ""
            local = [entry.partition("\n")[::2] for entry in listed.split("\0") if entry]
        chosen = (
            f"{key}={value}" if value else key for key, value in local if re.match(_SETTINGS, key)
        )
        options = [word for setting in chosen for word in ("-c", setting)]
        is_on = await outside.ask(*options, "config", "--bool", "commit.gpgSign") == "true"
        return cls(options) if is_on else None

    async def fault(self, bare: Git) -> str:
        """Why signing fails, with the fix. Nothing if it works."""
        known = await bare.ask("var", "GIT_COMMITTER_IDENT")
        try:
            empty = await bare.read("mktree")
            await _commit(bare.at(bare.folder, **({} if known else _NOBODY)), self, "-m.", empty)
        except GitFailed as failed:
            return describe(failed)
        return ""


async def _commit(
    bare: Git, signer: Signer | None, *arguments: str, encoding: str = "UTF-8"
) -> str:
    options = *(signer.options if signer else ()), "-c", f"i18n.commitEncoding={encoding}"
    signing = "-S" if signer else "--no-gpg-sign"
    said = await bare.run(*options, "commit-tree", signing, *arguments, timeout_ms=_TIMEOUT_MS)
    return said.split()[-1]  # A signing program may have printed something first.


def _people(headers: str) -> dict[str, str]:
    """The author and the committer, as git's variables."""
    return {
        f"GIT_{role.upper()}_{part}": value
        for role, *values in _PERSON.findall(headers)
        for part, value in zip(("NAME", "EMAIL", "DATE"), values, strict=True)
    }


def _credited(people: dict[str, str], credit: Credit, *, is_signed: bool) -> dict[str, str]:
    """A cherry-picked commit keeps its author, and a signature must be its committer's."""
    is_own = people.get("GIT_AUTHOR_EMAIL") == people.get("GIT_COMMITTER_EMAIL")
    roles = ["AUTHOR"] * is_own + ["COMMITTER"] * (not is_signed)
    names = {f"GIT_{role}_NAME": credit.name for role in roles}
    return people | names | {f"GIT_{role}_EMAIL": credit.email for role in roles}


def _with_co_author(message: str, co_author: str) -> str:
    trailer = f"Co-authored-by: {' '.join(co_author.split())}"
    if not co_author or trailer.lower() in message.lower():
        return message
    _, has_body, last = message.rpartition("\n\n")
    has_trailers = has_body and all(re.match(r"[\w-]+: ", line) for line in last.split("\n"))
    return message + ("\n" if has_trailers else "\n\n") + trailer


async def stamped(
    bare: Git,
    head: str,
    signer: Signer | None,
    credit: Credit | None,
    known: str = "--alternate-refs",
) -> dict[str, str]:
    """Copies the new commits that must change. Returns the copies' ids, by the originals'."""
    copies: dict[str, str] = {}
    git_folder = Path(await bare.read("rev-parse", "--absolute-git-dir"))
    # Not those of any branch in the mirror, which the agent may have merged.
    new = await bare.read("rev-list", "--reverse", "--topo-order", head, "--not", known)
    for commit in new.split():
        headers, _, written = (await bare.read("cat-file", "commit", commit)).partition("\n\n")
        parents, people, message = _PARENT.findall(headers), _people(headers), written
        if credit:
            people = _credited(people, credit, is_signed=signer is not None)
            message = _with_co_author(written, credit.co_author)
        is_signed_enough = not signer or re.search(r"^gpgsig", headers, re.MULTILINE)
        is_same = (people, message) == (_people(headers), written) and copies.keys().isdisjoint(
            parents
        )
        if is_same and is_signed_enough:
            continue
        file = Confined(git_folder).write("sortie-message", os.fsencode(f"{message}\n"))
        options = [word for parent in parents for word in ("-p", copies.get(parent, parent))]
        encoding = re.search(r"^encoding ([\w-]+)$", headers, re.MULTILINE)
        copies[commit] = await _commit(
            bare.at(bare.folder, **people),
            signer,
            *(*options, "-F", str(file), f"{commit}^{{tree}}"),
            encoding=encoding[1] if encoding else "UTF-8",
        )
    return copies


def describe(failed: GitFailed) -> str:
    return f"commit.gpgSign is on, but git cannot sign: {failed.said}\n{_FIX}"


async def adopt(workspace: Git, bare: Git, copies: dict[str, str], head: str) -> None:
    """Moves the workspace's branch to the copies, whose files are the same."""
    await bare.pipeline(
        'printf "%s\\n" "$@" | git pack-objects -q --stdout > signed', *copies.values()
    )
    Confined(workspace.folder).write(_RETURNED, (bare.folder / "signed").read_bytes())
    await workspace.pipeline('git unpack-objects -q < "$1"; rm "$1"', _RETURNED)
    await workspace.run("reset", "-q", "--soft", head)


async def sign_for_a_hook(workspace: Git) -> None:
    """Where `after_run` pushes, the agent's commits must be signed first. Raises GitFailed."""
    boundary, outside = workspace.boundary, workspace.outside(workspace.folder)
    if not boundary.may_have_signing_on() or not is_real_folder(workspace.folder / ".git"):
        return
    async with boundary.for_a_script({}):
        head, signer = await outside.tip("HEAD"), await Signer.if_wanted(workspace, outside)
        if head and signer and (copies := await stamped(outside, head, signer, None, "--remotes")):
            await outside.set_ref("HEAD", copies[head])
