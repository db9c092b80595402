"""What the service and `sortie host` say to each other, as one line of JSON each.

The field names are the wire format, so they cannot be renamed.
"""

from dataclasses import dataclass

from sortie_engine.protocol import Finish, Launch


@dataclass(frozen=True, slots=True)
class Greeting:
    """The host's first line, which shows that the right Sortie has started."""

    protocol: int
    version: str
    tunnel: str  # Where runners will look for the service, if it has the host listen there.


@dataclass(frozen=True, slots=True)
class Request:
    """A request with nothing but its number is a ping: it shows that the service is there."""

    number: int = 0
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
    died: str = ""  # The id of a run whose runner has died.
