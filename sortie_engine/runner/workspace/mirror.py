"""This machine's copy of a repository. Only here does git meet the network and the credential.

Agents run as the same user and could write hooks or configuration into the mirror or the home
folder. So a command that has the credential reads neither: the mirror's own file is written anew.
"""

import asyncio
import base64
import fcntl
import hashlib
import os
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from sortie_engine.protocol import GitLogin
from sortie_engine.runner.workspace.git import Git

_FOLDER = ".sortie-mirrors"
_OUTGOING = "refs/sortie/outgoing"
_CONFIG = "[core]\nbare = true\n[gc]\nautoDetach = false\n"


def login_variables(url: str, login: GitLogin) -> dict[str, str]:
    """The variables that log git in at that URL, with no credential on disk or command line."""
    if not login.password:
        return {}  # Not on the forge, so the user's own git set-up logs in.
    basic = base64.b64encode(f"{login.user}:{login.password}".encode()).decode()
    return {
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_COUNT": "2",
        "GIT_CONFIG_KEY_0": f"http.{url}.extraHeader",
        "GIT_CONFIG_VALUE_0": f"Authorization: Basic {basic}",
        "GIT_CONFIG_KEY_1": "http.followRedirects",
        "GIT_CONFIG_VALUE_1": "false",
    }


class Mirror:
    """A bare clone that the workspaces under one root share. Each method raises RunFailed."""

    def __init__(
        self, root: Path, url: str, git: Git, login: Callable[[], Awaitable[GitLogin]]
    ) -> None:
        self.path = root / _FOLDER / f"{hashlib.sha256(url.encode()).hexdigest()[:16]}.git"
        self._url, self._git, self._login = url, git, login

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Keeps other runners out of the mirror for the length of the block."""
        self.path.parent.mkdir(exist_ok=True)
        with self.path.with_suffix(".lock").open("w") as lock:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                await asyncio.sleep(0.02)
            for stale in (*self.path.glob("*.lock"), *self.path.glob("refs/**/*.lock")):
                stale.unlink()  # Left by a git that was killed.
            yield

    async def run(self, *arguments: str, is_remote: bool = False) -> str:
        (self.path / "config").unlink(missing_ok=True)
        (self.path / "config").write_text(_CONFIG)
        place = {"GIT_DIR": str(self.path), "GIT_COMMON_DIR": str(self.path)}
        login = login_variables(self._url, await self._login()) if is_remote else {}
        return await self._git.run(self.path, *arguments, env=place | login)

    async def update(self) -> None:
        if self.path.exists():
            fetch = ("fetch", "-q", "--prune", "--tags", "--force", "--")
            await self.run(*fetch, self._url, "refs/heads/*:refs/heads/*", is_remote=True)
            return
        shutil.rmtree(draft := self.path.with_suffix(".part"), ignore_errors=True)
        clone = ("clone", "-q", "--bare", "--template=", "--", self._url, str(draft))
        await self._git.run(
            self.path.parent, *clone, env=login_variables(self._url, await self._login())
        )
        draft.rename(self.path)

    async def push(self, workspace: Path, branch: str) -> None:
        """Pushes the workspace's HEAD to the branch. Never by force, so no commit is lost."""
        await self.run("fetch", "-q", "--no-tags", "--", str(workspace), f"+HEAD:{_OUTGOING}")
        refspec = f"{_OUTGOING}:refs/heads/{branch}"
        await self.run("push", "-q", "--", self._url, refspec, is_remote=True)
