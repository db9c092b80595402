"""Finds `/sortie stop`, `retry` and `resume` in a comment."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple, cast

from sortie_engine.core.tickets.markup import own_lines

Verb = Literal["stop", "retry", "resume"]
_COMMAND = re.compile(r"/sortie[ \t]+(stop|retry|resume)(?![\w-])", re.IGNORECASE)


class Command(NamedTuple):
    verb: Verb
    is_bare: bool  # The comment says nothing else, so the agent need not see it.


@lru_cache(maxsize=256)
def parse_command(body: str) -> Command | None:
    if "/sortie" not in body.lower():
        return None
    found = next(filter(None, map(_COMMAND.match, own_lines(body))), None)
    return Command(cast(Verb, found[1].lower()), body.strip() == found[0]) if found else None
