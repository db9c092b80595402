"""Atlassian Document Format as Markdown. No node, known or not, loses its text or its address."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from sortie_engine.core.times import rfc3339
from sortie_engine.trackers import Json

_DEPTH_MAX = 40  # Below this, only the text is kept.
_EMPHASIS = {"strong": "**", "em": "*", "strike": "~~"}
_LISTS = ("bulletList", "orderedList", "taskList", "decisionList")
_INLINE = (
    *("text", "hardBreak", "mention", "emoji", "date", "status"),
    *("inlineCard", "mediaInline", "inlineExtension", "placeholder"),
)
_FENCE_LIKE = re.compile(r"^([ \t]*)(?=```|~~~)", re.MULTILINE)


def markdown(body: Any) -> str:
    """Converts an ADF document to Markdown. A plain string passes through."""
    if isinstance(body, dict):
        return _blocks(body, 0)
    return body if isinstance(body, str) else ""


def fenced(code: str, language: str = "") -> str:
    """A Markdown code block, with a fence longer than any run of backticks inside it."""
    fence = "`" * max(3, _longest_ticks(code) + 1)
    language = language if re.fullmatch(r"[\w+#.-]+", language) else ""
    return f"{fence}{language}\n{code}\n{fence}"


def code_span(code: str) -> str:
    ticks = "`" * (_longest_ticks(code) + 1)
    padding = " " * (len(ticks) > 1)
    return f"{ticks}{padding}{' '.join(code.splitlines())}{padding}{ticks}"


def quoted(text: str) -> str:
    return "\n".join(f"> {line}".rstrip() for line in text.split("\n"))


def without_fences(prose: str) -> str:
    """Escapes lines that look like a code fence, which would invert the next code block."""
    return _FENCE_LIKE.sub(r"\1\\", prose)


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _objects(node: Json, key: str = "content") -> list[Json]:
    items = node.get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _attribute(node: Json, *names: str) -> str:
    """The value of the first of these attributes that the node has."""
    attrs = node.get("attrs")
    values = (attrs.get(name) for name in names) if isinstance(attrs, dict) else ()
    return next((str(value) for value in values if value not in (None, "")), "")


def _number(node: Json, name: str, default: int) -> int:
    value = _attribute(node, name)
    return int(value) if re.fullmatch("[0-9]{1,14}", value) else default


def _own_text(node: Json) -> str:
    text = node.get("text")
    text = text if isinstance(text, str) else _attribute(node, "text", "title", "shortName")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _plain(root: Json) -> str:
    parts, waiting = [], [root]
    while waiting:
        parts.append(_own_text(node := waiting.pop()))
        waiting += reversed(_objects(node))
    return "".join(parts)


def _blocks(parent: Json, depth: int) -> str:
    if depth > _DEPTH_MAX:
        return without_fences(_plain(parent))
    parts: list[str] = []
    for is_inline, group in groupby(_objects(parent), lambda node: node.get("type") in _INLINE):
        nodes = list(group)
        parts += [_line(nodes)] if is_inline else (_block(n, depth + 1) for n in nodes)
    return "\n\n".join(filter(None, parts))


def _block(node: Json, depth: int) -> str:
    match node.get("type"):
        case "paragraph":
            return _line(_objects(node))
        case "heading":
            return f"{'#' * min(_number(node, 'level', 1), 6)} {_line(_objects(node))}"
        case "codeBlock":
            return fenced(_plain(node), _attribute(node, "language"))
        case "blockquote":
            return quoted(_blocks(node, depth))
        case "rule":
            return "---"
        case "table" if depth <= _DEPTH_MAX:
            return "\n".join(_rows(node, depth))
        case kind if kind in _LISTS and depth <= _DEPTH_MAX:
            return "\n".join(_items(node, depth))
    return "\n\n".join(filter(None, [without_fences(_leaf(node)), _blocks(node, depth)]))


def _items(node: Json, depth: int) -> Iterator[str]:
    for number, item in enumerate(_objects(node), _number(node, "order", 1)):
        bullet = f"{number}. " if node["type"] == "orderedList" else "- "
        if item.get("type") in _LISTS:  # A task list holds its sublists beside its items.
            bullet, text = "  ", _block(item, depth + 1)
        else:
            box = {"TODO": "[ ] ", "DONE": "[x] "}.get(_attribute(item, "state"), "")
            text = box + (_blocks(item, depth) or without_fences(_leaf(item)))
        yield bullet + re.sub(r"\n(?=[^\n])", "\n" + " " * len(bullet), text)


def _rows(table: Json, depth: int) -> Iterator[str]:
    rows = [[_block(cell, depth + 1) for cell in _objects(row) or [row]] for row in _objects(table)]
    width = max(map(len, rows), default=0)
    for index, row in enumerate(rows):
        cells = [cell.replace("|", "\\|").replace("\n", "<br>") for cell in row]
        if index == 0:  # Markdown drops the cells that the first row has no column for.
            yield f"| {' | '.join(cells + [''] * (width - len(cells)))} |"
            yield "|" + " --- |" * width
        else:
            yield f"| {' | '.join(cells)} |"


def _line(nodes: list[Json]) -> str:
    return without_fences("".join(map(_leaf_with_content, nodes)))


def _leaf_with_content(node: Json) -> str:
    return _leaf(node) + "".join(map(_plain, _objects(node)))


def _leaf(node: Json) -> str:
    """What the node itself shows, apart from its content."""
    text, url = _own_text(node), _attribute(node, "url")
    match node.get("type"), node.get("attrs"):
        case "hardBreak", _:
            return "\n"
        case "mention", _:
            return "@" + (text or _attribute(node, "id")).removeprefix("@")
        case "date", _:
            return rfc3339(_number(node, "timestamp", 0))[:10]
        case "media" | "mediaInline", _:
            name = re.sub(r"[\[\]\\\n]", " ", _attribute(node, "alt"))
            text = f"![{name}]({_address(url or 'attachment:' + _attribute(node, 'id'))})"
            return _marked(text, node)
        case _, {"data": {"url": str(url)}}:  # A card may come as JSON-LD.
            pass
    return " ".join(filter(None, [_marked(text, node), url and f"<{_address(url)}>"]))


def _marked(text: str, node: Json) -> str:
    marks = {str(mark.get("type")): mark for mark in _objects(node, "marks")}
    if not (core := text.strip()) and "link" not in marks:
        return text
    before, _, after = text.partition(core) if core else ("", "", text)
    core = code_span(core) if "code" in marks else core
    for sign in (sign for name, sign in _EMPHASIS.items() if name in marks):
        core = f"{sign}{core}{sign}"
    if "link" in marks:
        core = f"[{core}]({_address(_attribute(marks['link'], 'href'))})"
    return before + core + after


def _address(url: str) -> str:
    return re.sub(r"[ \t\r\n()<>]", lambda found: f"%{ord(found[0]):02X}", url)
