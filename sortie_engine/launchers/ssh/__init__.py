"""The `ssh` launcher kind: runs on the machines in `worker.ssh_hosts`.

The service connects to a host, starts `sortie host` there, and sends it requests. asyncssh is slow
to import, so the modules that need it are imported only once a host is used.
"""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from sortie_engine.control.ports.launcher import Finding, Launcher, LauncherContext, LauncherKind
from sortie_engine.control.ports.store import Store
from sortie_engine.workflow.model import Workflow
from sortie_engine.workflow.schema import Config


class _Kind(LauncherKind):
    def takes(self, config: Config, host: str) -> bool:
        """By the run's host alone, so that a run is still found after its host is unlisted."""
        return bool(host)

    @asynccontextmanager
    async def open(self, context: LauncherContext) -> AsyncIterator[Launcher]:
        from sortie_engine.launchers.ssh.launcher import SshLauncher
        from sortie_engine.launchers.ssh.persistent_connections import PersistentConnections

        if not context.service:
            yield SshLauncher(context, None)
            return
        async with aclosing(PersistentConnections(context, context.service)) as persistent:
            yield SshLauncher(context, persistent)

    async def doctor(self, workflow: Workflow, store: Store, *, is_remote: bool) -> list[Finding]:
        from sortie_engine.launchers.ssh.doctor import check_hosts

        return await check_hosts(workflow, store)


KIND = _Kind()
