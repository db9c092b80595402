"""Converts Markdown to Atlassian Document Format (ADF). The result never mentions anyone."""

from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from sortie_engine.trackers import Json

_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_MARKS = {"strong_open": "strong", "em_open": "em", "s_open": "strike"}


def document(markdown: str) -> Json:
    """The ADF document for the Markdown. Text that is nested too deeply becomes a code block."""
    tokens = _PARSER.parse(markdown)
    if any(token.level >= _PARSER.options["maxNesting"] - 1 for token in tokens):
        return {"version": 1, **_node("doc", [_code(markdown)])}  # The parser gave up in there.
    for token in tokens:  # Emphasis can nest deeper than a tree may, so it stays a flat list.
        token.meta["spans"], token.children = token.children or [], None
    return {"version": 1, **_node("doc", _blocks(SyntaxTreeNode(tokens), is_nested=False))}


def _node(kind: str, content: list[Json], **attrs: object) -> Json:
    return {"type": kind, "content": content} | ({"attrs": attrs} if attrs else {})


def _blocks(parent: SyntaxTreeNode, *, is_nested: bool) -> list[Json]:
    blocks = [block for child in parent.children for block in _block(child, is_nested)]
    return blocks or [_node("paragraph", [])]


def _block(node: SyntaxTreeNode, is_nested: bool) -> list[Json]:
    """Inside a quote or a list, ADF allows only paragraphs, lists and code."""
    match node.type:
        case "fence" | "code_block":
            return [_code(node.content.removesuffix("\n"), *node.info.split()[:1])]
        case "bullet_list" | "ordered_list":
            items = [_node("listItem", _item(item)) for item in node.children]
            if node.type == "bullet_list":
                return [_node("bulletList", items)]
            return [_node("orderedList", items, order=int(node.attrs.get("start", 1)))]
        case "blockquote":
            blocks = _blocks(node, is_nested=True)
            return blocks if is_nested else [_node("blockquote", blocks)]
        case "hr":
            return [_node("paragraph", _text("---")) if is_nested else {"type": "rule"}]
        case "table":
            rows = [row for section in node.children for row in section.children]
            if is_nested:
                return [_node("paragraph", _row_as_line(row)) for row in rows]
            return [_node("table", [_node("tableRow", list(_cells(row))) for row in rows])]
        case "heading" if not is_nested:
            return [_node("heading", _inline(node), level=int(node.tag[1]))]
    return [_node("paragraph", _inline(node))]


def _item(item: SyntaxTreeNode) -> list[Json]:
    blocks = _blocks(item, is_nested=True)
    return [_node("paragraph", []), *blocks] if blocks[0]["type"].endswith("List") else blocks


def _code(code: str, language: str = "") -> Json:
    return _node("codeBlock", _text(code), **({"language": language} if language else {}))


def _cells(row: SyntaxTreeNode) -> Iterator[Json]:
    for cell in row.children:
        kind = "tableHeader" if cell.type == "th" else "tableCell"
        yield _node(kind, [_node("paragraph", _inline(cell))])


def _row_as_line(row: SyntaxTreeNode) -> list[Json]:
    return [part for cell in row.children for part in _text(" | ") + _inline(cell)][1:]


def _inline(block: SyntaxTreeNode) -> list[Json]:
    nodes: list[Json] = []
    marks: list[Json] = []
    spans: list[Token] = block.children[0].meta["spans"]
    for span in spans:
        if span.nesting > 0:
            marks.append(
                {"type": _MARKS[span.type]} if span.type in _MARKS else _link(span, "href")
            )
        elif span.nesting < 0:
            marks.pop()
        elif span.type in ("softbreak", "hardbreak"):  # As in a comment on a forge.
            nodes.append({"type": "hardBreak"})
        elif span.type == "image":
            nodes += _text(span.content or str(span.attrs["src"]), *marks, _link(span, "src"))
        elif span.type == "code_inline":  # Code goes with no other mark than a link.
            links = (mark for mark in marks if mark["type"] == "link")
            nodes += _text(span.content, *links, {"type": "code"})
        else:
            nodes += _text(span.content, *marks)
    return nodes


def _link(span: Token, attribute: str) -> Json:
    return {"type": "link", "attrs": {"href": span.attrs[attribute]}}


def _text(text: str, *marks: Json) -> list[Json]:
    distinct = list({mark["type"]: mark for mark in marks}.values())
    node: Json = {"type": "text", "text": text} | ({"marks": distinct} if distinct else {})
    return [node] if text else []
