"""Reads an issue's comments without fetching every page of a long thread each time."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from cachetools import LRUCache

from sortie_engine.core.issue import Comment
from sortie_engine.core.times import HOUR, Millis

_RECENT_PAGES = 2  # The last page may hold just one comment.
_KEPT_FOR = HOUR
_KEPT_MAX_CHARS = 32 * 1024 * 1024
_OVERHEAD_CHARS = 300  # Roughly what a comment takes besides its text.

Entry = tuple[str, Comment | None]
"""An item of the list: its id, and the comment unless it is one that Sortie leaves out."""


class _Earlier(NamedTuple):
    entries: list[Entry]  # Whole pages.
    next_id: str  # The id of the entry that followed them.
    read_at: Millis


class LongThreads:
    """Remembers all but the last pages of each long thread.

    A deletion in the remembered part shifts the later pages, which is noticed at once. An edit
    there is seen within an hour.
    """

    def __init__(self, page_size: int, clock: Callable[[], Millis]) -> None:
        self._page_size, self._clock = page_size, clock
        self._earlier = LRUCache[str, _Earlier](_KEPT_MAX_CHARS, _size)

    async def read(
        self, issue_id: str, from_page: Callable[[int], Awaitable[list[Entry]]]
    ) -> list[Comment]:
        """`from_page` fetches the page with that number and all later ones, oldest first."""
        entries, read_at = list[Entry](), self._clock()
        if (known := self._earlier.get(issue_id)) and read_at < known.read_at + _KEPT_FOR:
            recent = await from_page(len(known.entries) // self._page_size + 1)
            if recent and recent[0][0] == known.next_id:
                entries, read_at = known.entries + recent, known.read_at
        entries = entries or await from_page(1)
        self._remember(issue_id, entries, read_at)
        return [comment for _, comment in entries if comment]

    def edited(self, issue_id: str, comment: Comment) -> None:
        """Notes an edit of Sortie's own, which must show at once however old the comment is."""
        if known := self._earlier.get(issue_id):
            known.entries[:] = [
                (name, comment if name == comment.id else old) for name, old in known.entries
            ]

    def _remember(self, issue_id: str, entries: list[Entry], read_at: Millis) -> None:
        self._earlier.pop(issue_id, None)
        pages = (len(entries) + self._page_size - 1) // self._page_size
        if (count := (pages - _RECENT_PAGES) * self._page_size) > 0:
            earlier = _Earlier(entries[:count], entries[count][0], read_at)
            if _size(earlier) <= _KEPT_MAX_CHARS:
                self._earlier[issue_id] = earlier


def _size(earlier: _Earlier) -> int:
    return sum(_OVERHEAD_CHARS + len(comment.body) for _, comment in earlier.entries if comment)
