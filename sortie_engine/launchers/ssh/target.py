"""A host, and all that decides how Sortie connects to it."""

from dataclasses import dataclass, field
from typing import Self

from sortie_engine.control.ports.launcher import LaunchError
from sortie_engine.runner.ssh.messages import Problem
from sortie_engine.workflow.settings.worker import Worker


class HostFault(LaunchError):
    """Why a host cannot be used, and the fix. The message is shown after the host's name."""

    def __init__(self, cause: str, fix: str) -> None:
        self.cause, self.fix = cause.rstrip(". \n"), fix
        super().__init__(f"{self.cause}. {fix}")

    @classmethod
    def of(cls, problem: Problem) -> Self:
        return cls(problem.cause, problem.fix)


@dataclass(frozen=True, slots=True)
class Target:
    """A host with its connection settings. Workflows with equal targets share a connection."""

    host: str
    key: str = field(repr=False)
    command: str
    checking: str
    known_hosts: str
    idle_timeout_s: float  # After this much silence, either end takes the link for dead.

    @classmethod
    def of(cls, host: str, worker: Worker) -> Self:
        return cls(
            host,
            worker.ssh_key,
            worker.ssh_command,
            worker.ssh_strict_host_key_checking,
            worker.ssh_known_hosts,
            idle_timeout_s=min(max(worker.lease_ms / 8000, 5), 15),
        )
