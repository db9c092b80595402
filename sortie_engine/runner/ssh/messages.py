"""What the service and `sortie host` say to each other, as one line of JSON each.

The field names are the wire format, so they cannot be renamed.
"""

from dataclasses import dataclass

from sortie_engine.protocol import Finish, Launch

SANDBOX_TRIAL_WITHIN_S = 60


@dataclass(frozen=True, slots=True)
class Needs:
    """What a workflow's runs need of a host."""

    root: str  # Empty for the default.
    room: bool
    git: bool


@dataclass(frozen=True, slots=True)
class Problem:
    """Why the host cannot take runs. It is shown after the host's name."""

    cause: str
    fix: str


@dataclass(frozen=True, slots=True)
class Greeting:
    """The host's first line, which shows that the right Sortie has started."""

    protocol: int
    version: str
    tunnel: str  # Where runners will look for the service, if it has the host listen there.
    problem: Problem | None = None  # If there is one, this is also its last line.


@dataclass(frozen=True, slots=True)
class Request:
    """A request with nothing but its number is a ping: it shows that the service is there."""

    number: int = 0
    has_tunnel: bool = False  # Runners need the greeting's tunnel.
    needs: Needs | None = None  # Asks whether the host meets them. If not, nothing is launched.
    launch: Launch | None = None
    probe: str = ""  # The id of a run to probe.
    kill: bool = False
    program: str = ""  # Asks whether this program is installed.
    sandbox: bool = False  # Asks whether the host can make one.
    url: str = ""  # Asks whether the host can reach the service here.


@dataclass(frozen=True, slots=True)
class Reply:
    number: int  # That of the request, or 0 for the news of a death.
    is_alive: bool = False
    last_words: Finish | None = None  # The undelivered report of a runner that has exited.
    fault: str = ""
    problems: tuple[Problem, ...] = ()
    died: str = ""  # The id of a run whose runner has died.
