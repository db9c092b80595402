import json
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sortie_engine.control.ports.tracker import Delivery
from sortie_engine.protocol import decode, encode
from sortie_engine.trackers.gitea import KIND as GITEA
from sortie_engine.trackers.github import KIND as GITHUB
from sortie_engine.trackers.github.query import matches, search_parameters
from sortie_engine.trackers.gitlab import KIND as GITLAB
from sortie_engine.workflow.schema import Config
from tests.support.parts import part

CONFIG = Config.model_validate({"tracker": {"active_states": ["bug"]}})


def test_githubs_published_signature_verifies():
    digest = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    headers, secret = {"x-hub-signature-256": f"sha256={digest}"}, "It's a Secret to Everybody"
    assert GITHUB.is_authentic(headers, b"Hello, World!", secret)
    assert not GITHUB.is_authentic(headers, b"Hello, World?", secret)


def test_every_real_github_payload_maps_to_its_issue_or_to_none():
    mapped = 0
    for event in json.loads(part("GitHub's example payloads").read_bytes()):
        for payload in event["examples"]:
            delivery = GITHUB.parse(
                {"x-github-event": event["name"]}, json.dumps(payload).encode(), CONFIG
            )
            is_issue = (
                event["name"] in ("issues", "issue_comment")
                and "pull_request" not in payload["issue"]
            )
            assert delivery.issue_ids == ((str(payload["issue"]["number"]),) if is_issue else ())
            assert delivery.project == payload.get("repository", {}).get("full_name", "")
            mapped += is_issue
    assert mapped > 30


@pytest.mark.parametrize("name", ["issues-opened", "issues-label_updated", "issue_comment-created"])
def test_real_gitea_deliveries_verify_and_map_to_their_issue(name):
    folder = Path(__file__).parents[2] / "data/gitea"
    headers = {
        k.lower(): v for k, v in json.loads((folder / f"{name}.headers.json").read_text()).items()
    }
    body = (folder / f"{name}.body.json").read_bytes()
    assert GITEA.is_authentic(headers, body, "sample-secret")
    delivery = GITEA.parse(headers, body, CONFIG)
    assert delivery.project == "dev/demo"
    assert delivery.issue_ids == ("1",)


_KEYS = st.sampled_from(
    """issue number labels name user login id repository full_name action comment ref after
    pull_request object_kind object_attributes note iid username author_id project""".split()
)
_LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | _KEYS
_JSON = st.recursive(
    _LEAVES, lambda inner: st.lists(inner) | st.dictionaries(_KEYS, inner), max_leaves=12
)
_USER = {"login": "me", "id": 1, "type": "User"}
# Every field that is read, so that damage to any of them is tried.
_WHOLE = {
    "action": "labeled",
    "repository": {"full_name": "a/b"},
    "issue": {"number": 1, "user": _USER, "labels": [{"name": "bug"}], "pull_request": None},
    "blocked_issue": {"number": 2},
    "comment": {"user": _USER},
    "pull_request": {"number": 3},
    "check_run": {"head_sha": "abc"},
    "ref": "refs/heads/main",
    **dict.fromkeys(("after", "sha", "context"), "abc"),
}
_FORM = {"content-type": "application/x-www-form-urlencoded"}
_FORGES = st.sampled_from([GITHUB, GITEA])


def damaged(value):
    """The value, with any of its parts dropped or replaced."""
    if isinstance(value, dict):
        kept = st.fixed_dictionaries({}, optional={k: damaged(v) for k, v in value.items()})
    else:
        kept = (
            st.lists(damaged(value[0]), max_size=2) if isinstance(value, list) else st.just(value)
        )
    return st.integers(0, 5).flatmap(
        lambda roll: kept if roll < 5 else _LEAVES | st.sampled_from([[], {}])
    )


@pytest.mark.parametrize("kind", [GITHUB, GITLAB], ids=["github", "gitlab"])
@given(st.dictionaries(_KEYS, _JSON))
def test_any_json_object_is_read_without_a_fault(kind, payload):
    assert all(
        isinstance(x, str) for x in kind.parse({}, json.dumps(payload).encode(), CONFIG).issue_ids
    )


@given(_FORGES, damaged(_WHOLE).filter(lambda payload: isinstance(payload, dict)))
def test_a_damaged_delivery_names_only_numbers_and_reads_the_same_as_a_form(kind, payload):
    text = json.dumps(payload)
    delivery = kind.parse({}, text.encode(), CONFIG)
    numbers = (*delivery.issue_ids, *map(str, delivery.pulls))
    assert all(re.fullmatch(r"[1-9][0-9]{0,18}", number) for number in numbers)
    assert decode(Delivery, encode(delivery)) == delivery
    assert kind.parse(_FORM, urlencode({"payload": text}).encode(), CONFIG) == delivery


@pytest.mark.parametrize("iid", [True, 0, -1, 10**2000], ids=["true", "zero", "negative", "huge"])
@pytest.mark.parametrize("about", ["issue", "merge_request"])
def test_a_gitlab_delivery_names_only_numbers(about, iid):
    payload = {"object_kind": about, "object_attributes": {"iid": iid}}
    delivery = GITLAB.parse({}, json.dumps(payload).encode(), CONFIG)
    assert delivery.issue_ids == ()
    assert delivery.pulls == ()


@given(
    _FORGES, st.binary() | st.sampled_from([b"[" * 10**5, b"1" * 5000]), st.text(), st.booleans()
)
def test_stray_bytes_are_neither_authentic_nor_a_fault(kind, body, signature, is_form):
    headers = dict.fromkeys(("x-hub-signature-256", "x-gitea-signature"), signature)
    headers |= _FORM if is_form else {}
    assert not kind.is_authentic(headers, body, "secret")
    with suppress(ValueError):
        assert kind.parse(headers, body, CONFIG).issue_ids == ()


_ISSUE = {
    "labels": [{"name": "help wanted"}],
    "user": {"login": "me"},
    "milestone": {"title": "v 2"},
    "type": {"name": "Bug"},
}
_TRUTHS = {
    'label:x,"Help Wanted"': True,
    "author:me": True,
    "no:assignee": True,
    "type:bug": True,
    "is:open": True,
    "label:x": False,
    "assignee:*": False,
    "milestone:v": False,
}


@given(st.dictionaries(st.sampled_from(list(_TRUTHS)), st.booleans()), st.sampled_from(["", "tea"]))
def test_every_qualifier_must_hold_and_only_the_rest_is_searched_for(is_negated, word):
    query = " ".join([word, *("-" * negated + term for term, negated in is_negated.items())])
    all_hold = all(_TRUTHS[term] != negated for term, negated in is_negated.items())
    assert matches(query, _ISSUE) is (all_hold and (None if word else True))
    assert search_parameters("repo:a/b", query)["q"] == f"repo:a/b {word}"


@given(
    st.lists(st.sampled_from([*' ",():-@*é\\', *_TRUTHS, "label", "no", "has", " AND ", " OR "]))
)
def test_any_filter_is_settled_or_leaves_something_to_search_for(pieces):
    query = "".join(pieces)
    scope, _, rest = search_parameters("repo:a/b", query)["q"].partition(" ")
    assert scope == "repo:a/b"
    assert matches(query, _ISSUE) in (False, None if rest else True)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ('label:x,"Help Wanted" -label:wip milestone:"v 2"', True),
        ("label:x", False),
        ("no:assignee author:ME type:bug is:open", True),
        ("-no:assignee", False),
        ("label:x in:title menu", False),
        ("assignee:@me", None),
        ("label:x OR label:y", None),
    ],
)
def test_common_qualifiers_are_judged_on_the_issue_itself(query, expected):
    assert matches(query, _ISSUE) is expected
