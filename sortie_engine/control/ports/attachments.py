"""The attachments port: how a tracker or a forge gives the files that people have attached."""

from dataclasses import dataclass
from typing import Literal, Protocol

from sortie_engine.core.issue import Attachment, Issue


@dataclass(frozen=True, slots=True)
class Place:
    """The text that a file belongs to."""

    kind: Literal["description", "comment", "remark"]
    parent: str  # The issue's id, or the pull request's number.
    id: str = ""  # Of the comment or the `Remark`.


class Unavailable(Exception):
    """A file cannot be had. The text goes into a prompt and the log, so it holds no address."""


class Attachments(Protocol):
    def source_of(self, link: str) -> str | None:
        """The `Attachment.source` for a link in a text, worked out without a request.

        None unless the link has the tracker's own form for an attachment, since anyone can write
        a link. The source of a file that is also listed beside the text must be the same.
        """

    async def restricted(self, issue: Issue) -> set[str]:
        """The sources of those `issue.attachments` that belong to a comment that not all may read.

        Called only if the issue has any. Raises TrackerError.
        """
        return set()

    async def download(self, file: Attachment, place: Place, max_bytes: int) -> bytes:
        """Raises Unavailable or TrackerError."""
