"""Checks an SSH host's key, so that an impostor gets no job and no credential.

The operator's `known_hosts` lines come first. Without one, the store keeps the first key seen.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import asyncssh

from sortie_engine.control.ports.store import Conflict, Key, Put, Store
from sortie_engine.launchers.ssh.target import HostFault, Target

_FILES = {
    "UserKnownHostsFile": ["~/.ssh/known_hosts"],
    "GlobalKnownHostsFile": ["/etc/ssh/ssh_known_hosts"],
}
_HOW_TO_TRUST = "put its line from `ssh-keyscan` in ~/.ssh/known_hosts or worker.ssh_known_hosts"


class HostKeys(asyncssh.SSHClient):
    """The host key checks of one connection, in the form that asyncssh calls."""

    def __init__(
        self, name: str, checking: str, written: asyncssh.SSHKnownHosts, accepted: str, store: Store
    ) -> None:
        self._name, self._checking, self._store = name, checking, store
        self._written, self._accepted = written, accepted
        self._is_known = False
        self._offered: asyncssh.SSHKey | None = None

    @classmethod
    async def load(
        cls, options: asyncssh.SSHClientConnectionOptions, target: Target, store: Store
    ) -> Self:
        name = f"[{options.host_key_alias or options.host}]:{options.port}"
        written = asyncssh.import_known_hosts(target.known_hosts)
        for line in _lines_in_files(options):
            with suppress(ValueError):  # `ssh` passes over a damaged line too.
                written.load(line)
        accepted = await store.get(_key(name)) if target.checking == "accept-new" else None
        return cls(name, target.checking, written, accepted.body if accepted else "", store)

    def trusted(self, host: str, addr: str, port: int | None) -> Any:
        """The trusted keys, authorities and revoked keys for the host.

        They are matched by name alone, as in `ssh`, since an address can pass to another machine.
        """
        keys, authorities, revoked, *_ = self._written.match(host, "", port)
        if self._checking == "no":
            return [], [], revoked
        if self._accepted and not (keys or authorities):
            keys = [asyncssh.import_public_key(self._accepted)]
        self._is_known = bool(keys or authorities)
        return keys, authorities, revoked

    def validate_host_public_key(
        self, host: str, addr: str, port: int, key: asyncssh.SSHKey
    ) -> bool:
        """Whether to accept a key that is not trusted yet. asyncssh asks about no other."""
        self._offered = key
        return not self._is_known and self._checking != "yes"

    async def remember(self) -> None:
        """Stores a new host's key. Raises HostFault if another key was stored meanwhile."""
        if self._offered and self._checking == "accept-new":
            line = self._offered.export_public_key().decode()
            try:
                await self._store.write([Put(_key(self._name), line, if_version=None)])
            except Conflict:
                if (first := await self._store.get(_key(self._name))) and first.body != line:
                    self._is_known = True
                    raise self.refusal() from None

    def refusal(self) -> HostFault:
        """The error for a key that was not accepted, with its fingerprint and the fix."""
        shown = f" ({self._offered.get_fingerprint()})" if self._offered else ""
        if self._is_known:
            return HostFault(
                f"the host key of {self._name} has changed{shown}",
                f"Someone may be posing as it. If the new key is right, {_HOW_TO_TRUST}.",
            )
        return HostFault(
            f"the host key of {self._name} is not trusted{shown}",
            f"If it is right, {_HOW_TO_TRUST}.",
        )


def _lines_in_files(options: asyncssh.SSHClientConnectionOptions) -> Iterator[str]:
    for setting, default in _FILES.items():
        files: Any = options.config.get(setting, default)
        for file in files:
            with suppress(FileNotFoundError):
                yield from Path(file).expanduser().read_text(errors="replace").splitlines()


def _key(name: str) -> Key:
    return Key("/host-keys", name)
