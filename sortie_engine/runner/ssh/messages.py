"""What the service and `sortie host` say to each other, as one line of JSON each."""

from dataclasses import dataclass

from sortie_engine.protocol import Finish, Launch


@dataclass(frozen=True, slots=True)
class Greeting:
    protocol: int
    version: str
    tunnel: str  # Where runners will look for the service, if it has the host listen there.


@dataclass(frozen=True, slots=True)
class Request:
    """With nothing but a number, it only shows that the service is still there."""

    number: int = 0
    launch: Launch | None = None
    probe: str = ""  # A run's id.
    kill: bool = False
    program: str = ""  # One that should be installed.
    url: str = ""  # One that should be within reach.


@dataclass(frozen=True, slots=True)
class Reply:
    number: int  # 0 if nobody asked.
    is_alive: bool = False
    last_words: Finish | None = None
    fault: str = ""
    died: str = ""  # A run's id.
