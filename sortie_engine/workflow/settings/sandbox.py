"""The `sandbox` block: what an agent can reach besides its workspace."""

import posixpath
import re
from typing import Annotated

from pydantic import AfterValidator, ConfigDict

from sortie_engine.workflow.settings.fields import Count, Flag, Positive, Section

_HOST = re.compile(r"(?P<name>[\w*.-]+|\[[0-9a-f:.]+\])(?::(?P<port>\d{1,5}|\*))?", re.ASCII)
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


def _path(written: str) -> str:
    path = posixpath.normpath(written)
    if not written.startswith(("/", "~/")) and path != "~":
        raise ValueError("must be a path that starts with / or ~/")
    if not path.strip("~/"):
        raise ValueError("would show the agent all of your files. Name the folders that it needs")
    return path


def _host(written: str) -> str:
    found = _HOST.fullmatch(host := written.strip().lower())
    port = (found and found["port"]) or "*"
    if not found or (port != "*" and not 0 < int(port) < 2**16):
        raise ValueError("must be a host or host:port, such as *.example.com or localhost:5432")
    if found["name"] in _LOOPBACK and port == "*":
        raise ValueError(
            f"needs a port, as in {found['name']}:5432, since a run has its own loopback"
        )
    return host


_Paths = tuple[Annotated[str, AfterValidator(_path)], ...]


class SandboxSettings(Section):
    """What an agent can reach besides its workspace."""

    model_config = ConfigDict(extra="forbid")

    enabled: Flag = True
    """If false, the agent runs as your user, and can take all that you can."""
    read: _Paths = ()
    """Further files and folders that the agent may read."""
    write: _Paths = ()
    """Further files and folders that it may change. All issues share them."""
    internet: Flag | None = None
    """Whether it may reach public addresses. Default: yes, until it is given an outsider's text."""
    hosts: tuple[Annotated[str, AfterValidator(_host)], ...] = ()
    """Hosts that it may reach in any case, private ones too: `host` or `host:port`, with `*`."""
    memory_mb: Count = 0
    """Memory for one run. Default: four fifths of the machine's."""
    processes: Positive = 2048
    """Processes of one run at one time."""
