"""Signs the commits that are about to be pushed. The key stays outside the sandbox."""

import os
import re
from pathlib import Path
from typing import Self

from sortie_engine.runner.confined import Confined, is_real_folder
from sortie_engine.runner.workspace.git import Git, GitFailed

_SETTINGS = r"^(commit\.gpgsign|user\.signingkey|gpg\..*)$"
_PERSON = re.compile(r"^(author|committer) (.*?) ?<(.*)> (.*)$", re.MULTILINE)
_NOBODY = {
    f"GIT_{r}_{part}": "sortie" for r in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")
}
_TIMEOUT_MS = 120_000
_RETURNED = ".git/sortie-signed.pack"
_FIX = "Make the signing key usable without a prompt, or turn commit.gpgSign off"


class Signer:
    def __init__(self, options: list[str]) -> None:
        self._options = options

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

    async def _commit(self, bare: Git, *arguments: str, encoding: str = "UTF-8") -> str:
        options = *self._options, "-c", f"i18n.commitEncoding={encoding}"
        said = await bare.run(*options, "commit-tree", "-S", *arguments, timeout_ms=_TIMEOUT_MS)
        return said.split()[-1]  # A signing program may have printed something first.

    async def fault(self, bare: Git) -> str:
        """Why signing fails, with the fix. Nothing if it works."""
        known = await bare.ask("var", "GIT_COMMITTER_IDENT")
        try:
            empty = await bare.read("mktree")
            await self._commit(bare.at(bare.folder, **({} if known else _NOBODY)), "-m.", empty)
        except GitFailed as failed:
            return describe(failed)
        return ""

    async def signed(self, bare: Git, head: str, known: str = "--alternate-refs") -> dict[str, str]:
        """Makes signed copies of the new commits. Returns their ids, by those of the originals."""
        copies: dict[str, str] = {}
        git_folder = Path(await bare.read("rev-parse", "--absolute-git-dir"))
        # Not those of any branch in the mirror, which the agent may have merged.
        listed = await bare.read("rev-list", "--reverse", "--topo-order", head, "--not", known)
        for commit in listed.split():
            headers, _, message = (await bare.read("cat-file", "commit", commit)).partition("\n\n")
            parents = re.findall(r"^parent (\w+)$", headers, re.MULTILINE)
            if re.search(r"^gpgsig", headers, re.MULTILINE) and copies.keys().isdisjoint(parents):
                continue
            people = {
                f"GIT_{role.upper()}_{part}": value
                for role, *values in _PERSON.findall(headers)
                for part, value in zip(("NAME", "EMAIL", "DATE"), values, strict=True)
            }
            file = Confined(git_folder).write("sortie-message", os.fsencode(f"{message}\n"))
            options = [word for parent in parents for word in ("-p", copies.get(parent, parent))]
            encoding = re.search(r"^encoding ([\w-]+)$", headers, re.MULTILINE)
            copies[commit] = await self._commit(
                bare.at(bare.folder, **people),
                *(*options, "-F", str(file), f"{commit}^{{tree}}"),
                encoding=encoding[1] if encoding else "UTF-8",
            )
        return copies


def describe(failed: GitFailed) -> str:
    return f"commit.gpgSign is on, but git cannot sign: {failed.said}\n{_FIX}"


async def adopt(workspace: Git, bare: Git, copies: dict[str, str], head: str) -> None:
    """Moves the workspace's branch to the signed commits, whose files are the same."""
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
        if head and signer and (copies := await signer.signed(outside, head, "--remotes")):
            await outside.set_ref("HEAD", copies[head])
