"""The further calls of a runner in an ECS task. Every call is safe to repeat.

standby   Claim     -> Standby   with the seat's token, until there is a run
restore   (nothing) -> Transfer  where the issue's snapshot is, if it has one
save      Upload    -> Transfer  where to put the new one
discard   (nothing) -> Transfer  deletes it
parcel    Upload    -> Transfer  where to put a request that is too large for Lambda
"""

from dataclasses import dataclass, field

TASK_TOKEN_VARIABLE = "SORTIE_SEAT_TOKEN"
LARGE_BODY_HEADER = "sortie-parcel"
INLINE_MAX_BYTES = 2_000_000  # Lambda carries 6 MB, after escaping or base64.


@dataclass(frozen=True, slots=True)
class Standby:
    run_id: str = ""
    token: str = field(default="", repr=False)


@dataclass(frozen=True, slots=True)
class Upload:
    size: int


@dataclass(frozen=True, slots=True)
class Transfer:
    url: str = field(default="", repr=False)  # Presigned.
    name: str = ""
    exclude: tuple[str, ...] = ()
    max_bytes: int = 0
