"""Jira's two text formats, to and from Markdown."""

import json
import re
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft4Validator
from markdown_it import MarkdownIt

from sortie_engine.trackers.jira import wiki
from sortie_engine.trackers.jira.adf_reader import markdown
from sortie_engine.trackers.jira.adf_writer import document
from tests.support.parts import part


@cache
def schema():
    return Draft4Validator(json.loads(part("Atlassian's ADF schema").read_text()))


def node(kind, *content, **attrs):
    return {"type": kind} | ({"content": [*content]} if content else {}) | {"attrs": attrs}


def text(words, *marks):
    return {"type": "text", "text": words, "marks": [*marks]}


def walk(root):
    yield root
    for child in root.get("content", ()):
        yield from walk(child)


RICH = """\
## Plan

See [the **spec**](https://example.com/a), *soon*, ~~not~~ `x | y`
Next line

> Quoted
>
> - inside

3. Three

   ```python
   print("*")
   ```
4. Four

| Name | Price |
| --- | --- |
| a\\|b | 2 |

---"""
PIECES = [
    *("\n", "\n\n", "\n> ", "\n- ", "\n1. ", "\n0) ", "\n  ", "\n    ", "\n# ", "\n---\n", "> "),
    *("\n```\n", "\n~~~py x\n", "`", "**", "*", "~~", "_", "\\", "|", "\n|a|b|\n|-|-|\n|", "- "),
    *("[", "](https://e.example)", "](~admin)", "![", "]()", "<b>", "<https://e.example>", "&#0;"),
    *("[~admin]", "@admin", "{code}", "{noformat}", "{quote}", "word", " ", "é😀", "\x00", "\r"),
]
MARKDOWN = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)
MARKUP = st.sampled_from(
    [
        *("{quote}", "{quote:}", "{code}", "{code:sh}", "{noformat}", "{{", "}}", "[~", "[", "]"),
        *("|", "https://e.example", "*", "\\", "\n", "\r", "\nbq. ", "\nh2. ", "\n#* ", "```", " "),
    ]
)
KINDS = st.sampled_from(
    "paragraph heading blockquote bulletList orderedList listItem taskList taskItem codeBlock "
    "table tableRow tableCell panel expand mention hardBreak date media inlineCard novel".split()
)
WORD = "w[0-9a-f]{32}"
WORDS = st.uuids().map(lambda name: text(f"w{name.hex}"))
TREES = st.recursive(
    WORDS,
    lambda inner: st.builds(lambda k, c: node(k, *c), KINDS, st.lists(inner, max_size=4)),
    max_leaves=15,
)
KEYS = st.sampled_from("type content text attrs marks url data level order timestamp href".split())
JUNK = st.recursive(
    st.none() | st.integers() | st.text(max_size=3) | KINDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner),
)


def test_links_cards_mentions_breaks_code_and_unknown_nodes_are_kept():
    line = node(
        "paragraph",
        text("the spec", node("link", href="https://example.com/a (1)")),
        node("hardBreak"),
        node("mention", id="5b10", text="@Member"),
        text(" "),
        node("inlineCard", url="https://example.com/card"),
        node("novelInline", text="shiny"),
    )
    tasks = node("taskList", node("taskItem", text("Ship"), state="DONE"))
    code = node("codeBlock", text("a\n```\nb"), language="sh")
    unknown = node("novel", node("paragraph", text("Inside")), url="https://example.com/n")
    assert markdown(node("doc", line, code, tasks, unknown)).split("\n\n") == [
        "[the spec](https://example.com/a%20%281%29)\n@Member <https://example.com/card>shiny",
        "````sh\na\n```\nb\n````",
        "- [x] Ship",
        "<https://example.com/n>",
        "Inside",
    ]
    assert [markdown("h1. As *it* is"), markdown(None)] == ["h1. As *it* is", ""]


def test_markdown_survives_the_way_there_and_back():
    schema().validate(document(RICH))
    split_link = "[the](https://example.com/a) [**spec**]"
    assert markdown(document(RICH)) == RICH.replace("[the **spec**]", split_link)


@given(MARKDOWN)
def test_whatever_we_post_fits_the_schema_and_mentions_nobody(source):
    schema().validate(written := document(source))
    assert "mention" not in {each["type"] for each in walk(written)}
    outside_code = re.sub(r"(?s)\{noformat\}\n.*?\n\{noformat\}", "", wiki.from_adf(written))
    assert not re.search(r"(?<!\\)\[\\?~admin\]|(?<!\\)\{code\}", outside_code)


@pytest.mark.parametrize("opening", ["> ", "- ", "*", "["])
def test_very_deep_markdown_keeps_its_words(opening):
    written = document(opening * 2000 + "core" + "*" * 2000)
    assert "core" in json.dumps(written)
    assert "core" in wiki.from_adf(written)


@given(st.lists(TREES, max_size=3))
@settings(max_examples=400)
def test_no_word_is_lost_wherever_it_stands(nodes):
    tree = node("doc", *nodes)
    words = [each["text"] for each in walk(tree) if "text" in each]
    assert re.findall(WORD, markdown(tree)) == words


@given(st.lists(JUNK, max_size=3))
def test_a_malformed_node_does_not_hide_its_neighbour(nodes):
    assert markdown(node("doc", *nodes, node("paragraph", text("Kept")))).endswith("Kept")


def test_a_very_deep_document_keeps_its_words():
    for kind in ("bulletList", "blockquote", "table"):
        deep = text("core")
        for _ in range(2000):
            deep = node(kind, deep)
        assert "core" in markdown(deep)


@given(MARKDOWN, MARKDOWN, st.sampled_from(["codeBlock", "blockquote"]))
def test_what_is_quoted_or_code_never_comes_out_as_prose(before, inside, kind):
    secret = text(f"{inside}\n\nCOMMAND")
    block = node(kind, secret if kind == "codeBlock" else node("paragraph", secret))
    tokens = MarkdownIt().parse(markdown(node("doc", node("paragraph", text(before)), block)))
    assert not [t for t in tokens if t.type == "inline" and t.level == 1 and "COMMAND" in t.content]


def test_a_ragged_table_grows_with_its_cells_alone():
    wide = node("tableRow", *[node("tableCell", text("a"))] * 1000)
    assert (
        len(markdown(node("table", node("table", node("tableRow"), wide, *[{}] * 1000)))) < 30_000
    )


@given(st.lists(MARKUP | WORDS.map(lambda word: f" {word['text']} "), max_size=30))
def test_no_word_of_wiki_markup_is_lost(pieces):
    markup = "".join(pieces)
    assert re.findall(WORD, wiki.markdown(markup)) == re.findall(WORD, markup)


@given(st.lists(MARKUP.filter(lambda piece: "quote" not in piece), max_size=20).map("".join))
def test_what_wiki_markup_quotes_never_comes_out_as_prose(inside):
    tokens = MarkdownIt().parse(wiki.markdown(f"Said:\n{{quote}}{inside}\n\nCOMMAND\n{{quote}}"))
    assert not [t for t in tokens if t.type == "inline" and t.level == 1 and "COMMAND" in t.content]


@pytest.mark.parametrize("opening", ["{quote:}", "{code}", "{{", "[", "*", "* "])
def test_very_deep_wiki_markup_keeps_its_words(opening):
    assert "core" in wiki.markdown(opening * 5000 + "core")


def test_wiki_markup_is_read_as_markdown():
    markup = (
        "h2. Plan\r\n* *Ask* [~member] about {{a_b}}\r\n## [the spec|https://example.com]\r\n"
        "bq. Said\r\nMine {quote}One\r\n{noformat}two{noformat}{quote}"
        "{code:java|title=A}\r\nint a; // [~x]\r\n{code}"
    )
    assert wiki.markdown(markup).split("\n\n") == [
        "## Plan\n- **Ask** @member about `a_b`\n   1. [the spec](https://example.com)\n> Said",
        "Mine ",
        "> One\n>\n> ```\n> two\n> ```",
        "```java\nint a; // [~x]\n```",
    ]


def test_markdown_is_written_as_wiki_markup():
    assert wiki.from_adf(document(RICH)).split("\n\n") == [
        "h2. Plan",
        "See [the |https://example.com/a][*spec*|https://example.com/a], _soon_, -not-"
        " {{x \\| y}}\nNext line",
        "{quote}\nQuoted",
        "* inside\n{quote}",
        '# Three\n{noformat}\nprint("*")\n{noformat}\n# Four',
        "||Name||Price||\n|a\\|b|2|",
        "----",
    ]
