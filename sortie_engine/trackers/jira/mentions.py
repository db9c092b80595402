"""Mentions in Jira's rich text: how they are read, and the one that Sortie may write."""

import re
from collections.abc import Iterator
from typing import Any

from sortie_engine.core.issue import Account
from sortie_engine.trackers import Json

# It starts with "@", which `markup.inert` breaks up, so an agent's words never make one.
_LEADING = re.compile(r"@\[~([^\[\]{}|\\\n]+)\] ?")


def written(login: str) -> str:
    """What stands for a mention at the start of a comment. Empty if the login cannot be in one."""
    return text if _LEADING.fullmatch(text := f"@[~{login}]") else ""


def split(text: str) -> tuple[str, str]:
    """The login that the text starts by mentioning, if any, and the rest of the text."""
    found = _LEADING.match(text)
    return (found[1], text[found.end() :]) if found else ("", text)


def put_first(login: str, document: Json) -> None:
    """Starts an ADF document with a mention."""
    blocks, mention = document["content"], {"type": "mention", "attrs": {"id": login}}
    if blocks[0]["type"] != "paragraph":
        blocks.insert(0, {"type": "paragraph", "content": []})
    blocks[0]["content"][:0] = [mention, {"type": "text", "text": " "}]


def handle(display_name: str) -> str:
    """How a mention of Sortie's account reads on Cloud: its name, as one word."""
    return "@" + ("-".join(re.findall(r"\w+", display_name)) or "sortie")


def found_in(bodies: list[Any]) -> Iterator[Json]:
    """The attributes of each mention in these ADF documents."""
    waiting = list(bodies)
    while waiting:
        match waiting.pop():
            case {"type": "mention", "attrs": dict(attributes)}:
                yield attributes
            case {"content": list(content)}:
                waiting += content


def name_by_id(mention: Json, own: Account) -> None:
    """Makes the mention read as Sortie's handle if it has Sortie's id, and never otherwise.

    Its text is optional, may be out of date, and is a display name, which people can share.
    """
    name = str(mention.get("text") or "").removeprefix("@")
    if mention.get("id") == own.login:
        mention["text"] = own.handles[0]
    elif own.handles[0].casefold() in f"@{name}".casefold():
        mention["text"] = f"@{mention.get('id')} ({name.replace('@', '')})"
