"""The globs and title phrases of dispatch rules."""

import re
import unicodedata
from functools import lru_cache

from sortie_engine.workflow import limits

_MEMBER = r"(\\.|[^\\\]-])(?:-(\\.|[^\\\]-]))?"
_GLOB_PART = re.compile(rf"\*|\?|\[\^?(?:{_MEMBER})+\]|\\.|[^\\\[]", re.DOTALL)
_UNSPACED_SCRIPTS = (
    "CJK",
    "IDEOGRAPHIC",
    "HIRAGANA",
    "KATAKANA",
    "THAI",
    "LAO",
    "KHMER",
    "MYANMAR",
)


@lru_cache(maxsize=1024)
def glob(pattern: str) -> re.Pattern[str]:
    """Compiles a glob as Go's `path.Match` reads it, where `*` and `?` stop at a slash.

    Raises ValueError if it is malformed.
    """
    if len(pattern) > limits.GLOB_MAX_CHARS:
        raise ValueError(f"has a glob of over {limits.GLOB_MAX_CHARS:,} characters")
    parts = [match[0] for match in _GLOB_PART.finditer(pattern)]
    if "".join(parts) != pattern:
        raise ValueError(f'has the malformed glob "{pattern}". Close the "[", or write "\\["')
    pieces = [""]
    for part in parts:
        if part == "*":
            pieces.append("")
        else:
            pieces[-1] += _translate(part)
    # As in Go, a piece between stars keeps its first fit, so that many stars stay quick.
    inner = "".join(f"(?>[^/]*?{piece})" for piece in pieces[1:-1])
    last = f"[^/]*{pieces[-1]}" if pieces[1:] else ""
    return re.compile(pieces[0] + inner + last, re.DOTALL | re.IGNORECASE)


def matches_glob(text: str, pattern: str) -> bool:
    """Whether the whole text matches, in any letter case and however accents are encoded."""
    return bool(glob(_composed(pattern)).fullmatch(_composed(text)))


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _translate(part: str) -> str:
    if part == "?":
        return "[^/]"
    if part[0] != "[":
        return re.escape(part[-1])
    negated = part.startswith("[^")
    spans = [(low[-1], (high or low)[-1]) for low, high in re.findall(_MEMBER, part[1 + negated :])]
    members = "|".join(f"[{re.escape(a)}-{re.escape(b)}]" for a, b in spans if a <= b) or "(?!)"
    return f"(?{'!' if negated else '='}{members})."


def has_phrase(title: str, phrase: str) -> bool:
    """Whether the phrase appears in the title without starting or ending inside a word."""
    title, phrase = _normal(title), _normal(phrase)
    start = title.find(phrase)
    while start >= 0:
        if not _inside_word(title, start) and not _inside_word(title, start + len(phrase)):
            return True
        start = title.find(phrase, start + 1)
    return False


def _normal(text: str) -> str:
    text = _composed(re.sub("[\ufe0e\ufe0f]", "", text))
    # Letter by letter, so that "ß" does not become "ss".
    return "".join(
        c.casefold() if len(c.casefold()) == 1 else c.lower() for c in " ".join(text.split())
    )


def _inside_word(text: str, position: int) -> bool:
    if not 0 < position < len(text):
        return False
    pair = text[position - 1 : position + 1]
    kinds = [unicodedata.category(character)[0] for character in pair]
    if not all(kind in "LMN" for kind in kinds):
        return False
    names = (unicodedata.name(character, "").removeprefix("HALFWIDTH ") for character in pair)
    return kinds[1] == "M" or not any(name.startswith(_UNSPACED_SCRIPTS) for name in names)
