"""What a person's comment means to Sortie, judging by its words alone."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple, cast

from sortie_engine.core.tickets.markup import own_lines

CommandWord = Literal["stop", "retry", "resume", "approve"]
_COMMAND = re.compile(r"(stop|retry|resume|approve)(?![\w-])", re.IGNORECASE)
_SLASH = re.compile(r"/sortie(?:[\s,:]+|$)", re.IGNORECASE)
_CODE = re.compile(r"`[^`]*`")
_OPENING = re.compile(r"((hi|hey|hello|cc|fyi|ping|thanks)[\s,:]+)?(@\S+[\s,]*)+", re.IGNORECASE)
_COURTESY = re.compile(
    r"(?:(?:thanks?|thank you|thx|ty|ok|okay|k|lgtm|looks good|looks great|nice|great|cool|perfect"
    r"|awesome|good|got it|noted|cheers|ack|to me|a lot|so much|very much|work|job|resolved)"
    r"(?: |$))*"
)
_ASSENT = re.compile(
    rf"{_COURTESY.pattern}(?:(?:yes|yep|sure|fine|agreed|approved?|i approve|go ahead"
    rf"|go on|go for it|do it|proceed|ship it|please|sounds good|sgtm)(?: |$))+{_COURTESY.pattern}"
)
_EMOJI = re.compile(r":[\w+-]+:|\+1\b")


class Meaning(NamedTuple):
    kind: Literal["command", "request", "unknown_word", "chatter", "remark"]
    """A remark is not addressed to anybody, so it may be an answer or feedback."""
    command: CommandWord | None = None
    is_bare: bool = False  # The comment says nothing else, so the agent need not see it.
    is_assent: bool = False  # It only agrees, as "LGTM" does.

    @property
    def is_addressed(self) -> bool:
        return self.kind in ("command", "request", "unknown_word")


def may_address(body: str, handles: tuple[str, ...]) -> bool:
    """A quick test that spares parsing most texts."""
    lowered = body.lower()
    return any(word.lower() in lowered for word in ("/sortie", *handles))


@lru_cache(maxsize=1024)
def meaning_of(body: str, handles: tuple[str, ...] = ()) -> Meaning:
    """Only the author's own voice counts: no quote and no code. `handles` mention Sortie."""
    lines = list(own_lines(body))
    for line in lines:
        if slash := _SLASH.match(line):
            return _after_slash(line[slash.end() :], is_alone=body.strip() == line)
    prose = _CODE.sub("code", "\n".join(lines))
    names = "|".join(map(re.escape, sorted(handles, key=len, reverse=True))) or "(?!)"
    mention = re.compile(rf"(?<![\w/])(?:{names})(?![\w/-]|\.\w)", re.IGNORECASE)
    rest, mentions = mention.subn("", prose)
    first, opening = mention.search(prose), _OPENING.match(prose)
    if opening and not (first and first.start() < opening.end()):
        return Meaning("chatter")  # It is addressed to somebody else.
    rest = rest.strip()
    if mentions and (command := _COMMAND.fullmatch(rest.strip(" ,:.!"))):
        return Meaning("command", cast(CommandWord, command[1].lower()), is_bare=True)
    unquoted = "".join(line for line in body.splitlines() if not line.startswith(">"))
    says_no_more = len(unquoted.strip()) <= len(prose)  # As in a list, or in code.
    if rest and says_no_more and _is_only(_COURTESY, rest):
        return Meaning("chatter", is_assent=True)
    is_assent = bool(rest) and says_no_more and _is_only(_ASSENT, rest)
    return Meaning("request" if mentions else "remark", is_assent=is_assent)


def _after_slash(text: str, *, is_alone: bool) -> Meaning:
    if command := _COMMAND.match(text):
        word = cast(CommandWord, command[1].lower())
        return Meaning("command", word, is_bare=is_alone and text == command[0])
    # A language with no blanks can put a whole sentence into what looks like one word.
    is_one_word = is_alone and re.fullmatch(r"[\w?-]*[.!?]?", text, re.ASCII)
    return Meaning("unknown_word", is_bare=True) if is_one_word else Meaning("request")


def _is_only(phrases: re.Pattern[str], text: str) -> bool:
    words = re.findall(r"\w+", _EMOJI.sub("", text).lower())
    return "?" not in text and bool(phrases.fullmatch(" ".join(words)))
