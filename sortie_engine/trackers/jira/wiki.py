"""The wiki markup of Data Center's comments, to and from Markdown."""

import re
from collections.abc import Iterator

from sortie_engine.trackers import Json
from sortie_engine.trackers.jira.adf_reader import code_span, fenced, quoted, without_fences

_MACRO = re.compile(
    r"(?<!\\)\{(code|noformat|quote)(?::([^{}\n]*+))?\}(.*?)(?:(?<!\\)\{\1\}|\Z)",
    re.DOTALL | re.IGNORECASE,
)
_SPAN = re.compile(
    r"\\(?P<escaped>[-\[\]{}|!*_+^~?#])"
    r"|\{\{(?P<code>(?:\\.|[^\n{}\\])++)\}\}"
    r"|\[~(?P<user>[^\[\]\n]++)\]"
    r"|\[(?:(?P<words>[^\[\]|\n]*+)\|)?(?P<url>(?:https?|mailto):[^\[\]|\s]++)\]"
    r"|(?<![\w*])\*(?P<bold>[^\s*][^*\n]*+)(?<!\s)\*(?![\w*])"
)
_CODE_OR_MENTION = re.compile(
    r"\\.|\{(code|noformat)(?::[^{}\n]*+)?\}.*?(?:\{\1\}|\Z)|\[~([^\[\]\n]++)\]",
    re.DOTALL | re.IGNORECASE,
)
# Brackets make links and mentions, braces macros, "!" images. The rest act at a word's start.
_SPECIAL = re.compile(r"[\[\]{}|]|!(?=\S)|(?<![^\W_])[-*_+^~](?=\S)|\?(?=\?)|^[-*#]")
_SIGNS = {"code": ("{{", "}}"), "strong": ("*", "*"), "em": ("_", "_"), "strike": ("-", "-")}


def markdown(markup: str) -> str:
    """Converts wiki markup to Markdown."""
    return _blocks(markup.replace("\r\n", "\n").replace("\r", "\n"), is_quoted=False)


def with_plain_mentions(markup: str) -> str:
    """The markup as it is, except that a mention reads as it does in Markdown."""
    return _CODE_OR_MENTION.sub(lambda found: f"@{found[2]}" if found[2] else found[0], markup)


def _blocks(markup: str, *, is_quoted: bool) -> str:
    parts = _MACRO.split(markup)
    blocks = [_prose(parts[0])]
    for name, options, inner, after in (parts[i : i + 4] for i in range(1, len(parts), 4)):
        if name.lower() == "quote":  # Quotes do not nest.
            blocks.append(_prose(inner) if is_quoted else quoted(_blocks(inner, is_quoted=True)))
        else:
            blocks.append(fenced(inner.strip("\n"), (options or "").partition("|")[0]))
        blocks.append(_prose(after))
    return "\n\n".join(filter(None, blocks))


def _prose(markup: str) -> str:
    return "\n".join(map(_prose_line, markup.split("\n"))).strip("\n")


def _prose_line(line: str) -> str:
    found = re.match(r"\s*+(bq\.|h[1-6]\.|[*#]++(?=\s))\s*", line)
    text = without_fences(_SPAN.sub(_span, line[found.end() :] if found else line))
    if not found:
        return text
    if (sign := found[1]) == "bq.":
        return f"> {text}\n"  # Without the empty line, the quote would take the next one in.
    if sign.startswith("h"):
        return f"{'#' * int(sign[1])} {text}"
    return "   " * (len(sign) - 1) + ("- " if sign.endswith("*") else "1. ") + text


def _span(found: re.Match[str]) -> str:
    if found["code"]:
        return code_span(re.sub(r"\\([^\w\s])", r"\1", found["code"]))
    if found["url"]:
        return f"[{found['words']}]({found['url']})" if found["words"] else f"<{found['url']}>"
    if found["bold"]:
        return f"**{_SPAN.sub(_span, found['bold'])}**"
    return found["escaped"] or f"@{found['user']}"


def from_adf(document: Json) -> str:
    """Converts a document from `adf_writer` to wiki markup. It handles no other ADF."""
    return "\n\n".join(_block(node, "") for node in document["content"])


def _block(node: Json, bullets: str) -> str:
    content = node.get("content", [])
    match node["type"]:
        case "heading":
            return f"h{node['attrs']['level']}. {_inline(content)}"
        case "codeBlock":  # {code} shows an error for a language that Jira does not know.
            code = "".join(part["text"] for part in content)
            code = re.sub(r"(?i)\{(?=noformat|quote)", "{\u200b", code)
            return f"{{noformat}}\n{code}\n{{noformat}}"
        case "blockquote":
            return f"{{quote}}\n{from_adf(node)}\n{{quote}}"
        case "bulletList" | "orderedList":
            return "\n".join(_items(content, bullets + "#*"[node["type"] == "bulletList"]))
        case "table":
            return "\n".join(map(_row, content))
        case "rule":
            return "----"
    return _inline(content)


def _items(items: list[Json], bullets: str) -> Iterator[str]:
    for item in items:
        yield f"{bullets} " + "\n".join(_block(node, bullets) for node in item["content"])


def _row(row: Json) -> str:
    bar = "||" if row["content"][0]["type"] == "tableHeader" else "|"
    return bar + "".join(f"{from_adf(cell) or ' '}{bar}" for cell in row["content"])


def _inline(nodes: list[Json]) -> str:
    return "".join(_marked(node) if node["type"] == "text" else "\n" for node in nodes)


def _marked(node: Json) -> str:
    # A backslash of the text's own would cancel the one that is put after it.
    text = _SPECIAL.sub(r"\\\g<0>", node["text"].replace("\\", "&#92;"))
    for mark in reversed(node.get("marks", [])):
        if mark["type"] != "link":
            text = text.join(_SIGNS[mark["type"]])
        elif re.match("https?:|mailto:", href := mark["attrs"]["href"]):  # "~name" is a mention.
            text = f"[{text}|{href.replace('[', '%5B').replace(']', '%5D')}]"
        else:
            text += f" ({_marked({'text': href})})"
    return text
