"""Drafts on the forges where a prefix of the title makes one."""

import re
from typing import NamedTuple

from sortie_engine.control.ports.tracker import TrackerError


class DraftPrefix(NamedTuple):
    written: str
    recognised: str  # A pattern for every spelling, since people write their own.

    def applied(self, title: str, is_draft: bool) -> str:
        """The title with one prefix, or with none."""
        bare = re.sub(rf"(?i)^(?:\s*(?:{self.recognised}))+\s*", "", title)
        return f"{self.written} {bare}" if is_draft else bare

    def ignored(self) -> TrackerError:
        """The error for a new title that changed nothing, as on a server with other prefixes."""
        return TrackerError("payload_error", f'drafts are not marked by "{self.written}" here.')
