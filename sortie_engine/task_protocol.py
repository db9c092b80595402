"""The further calls of a runner in a container, beyond `protocol.py`. Each is safe to repeat.

standby   Claim     -> Standby   with the ECS task's own token, until it has a run
restore   (nothing) -> Transfer  where the issue's snapshot is, if it has one
save      Upload    -> Transfer  where to put the new one
discard   (nothing) -> Transfer  deletes it
parcel    Upload    -> Transfer  where to put a request's body that is too large for Lambda
"""

from dataclasses import dataclass, field

# Released runners use these two values, so they keep their older words.
TASK_TOKEN_VARIABLE = "SORTIE_SEAT_TOKEN"
LARGE_BODY_HEADER = "sortie-parcel"
INLINE_MAX_BYTES = 2_000_000  # Lambda carries 6 MB, after escaping or base64.


@dataclass(frozen=True, slots=True)
class Standby:
    """The run that a task is to serve, with its claim token. Empty while it has none."""

    run_id: str = ""
    token: str = field(default="", repr=False)


@dataclass(frozen=True, slots=True)
class Upload:
    """Announces an upload, whose URL will allow exactly this many bytes."""

    size: int


@dataclass(frozen=True, slots=True)
class Transfer:
    """Where to get or put a file. `exclude` and `max_bytes` are the rules for a snapshot."""

    url: str = field(default="", repr=False)  # Presigned.
    name: str = ""
    exclude: tuple[str, ...] = ()
    max_bytes: int = 0
