"""Outsiders, secrets, and who may operate the service."""

import json

import httpx
import pytest

from tests.fakes.scripted_model import ScriptedModel, Step
from tests.support.claude import use_claude
from tests.support.scripts import KEEP_PROMPT, fake_claude
from tests.support.service import SECRET
from tests.support.waiting import until

HIDING = "Fix it.<!-- MARK1 --> ![MARK2](x.png)\U000e004d\u200b\n```html\n<!-- kept -->\n```"


def test_nothing_that_an_outsider_hid_or_commented_reaches_the_model_by_any_route(sortie, site):
    asks = [
        ("fetch_issue", "1"),
        ("fetch_comments", "1"),
        ("fetch_issue", "2"),
        ("search_issues", ""),
    ]
    steps = [
        Step(tool="tracker_api", input={"operation": op, "issue_id": number}) for op, number in asks
    ]
    with ScriptedModel(steps) as model:
        sortie.serve(site, "{{ toJSON .issue }}", **use_claude(sortie, model))
        number = site.open_issue(body=HIDING, by="outsider")
        unapproved = site.open_issue("MARK3", "MARK4", by="outsider")
        site.label(unapproved, "review")
        site.comment(number, "MARK5", by="outsider")
        site.comment(number, "A member's remark")
        site.label(number, "ready")
        until(lambda: site.labels(number) == {"review"}, timeout=90)
    sent = json.dumps([request.body["messages"] for request in model.requests], ensure_ascii=False)
    assert not model.steps
    assert [marker for marker in ("MARK", "\U000e004d", "\u200b") if marker in sent] == []
    assert all(text in sent for text in ("<!-- kept -->", "A member's remark", "withheld"))


def test_an_issue_that_labelled_itself_waits_for_a_member(sortie, github):
    sortie.serve(github)
    number = github.open_issue(labels=["ready"], by="outsider")  # As an issue template can.
    until(lambda: sortie.holds() == {number: "awaiting_approval"})
    github.unlabel(number, "ready", by="triager")
    github.label(number, "ready", by="triager")
    until(lambda: github.labels(number) == {"review"})


def test_an_edit_between_the_approval_and_sorties_first_look_is_not_approved(sortie, site):
    number = site.open_issue(body="harmless", by="outsider")
    site.label(number, "ready")
    site.let_time_pass()
    site.edit(number, "harmful", by="outsider")
    sortie.serve(site)
    until(lambda: sortie.holds() == {number: "awaiting_approval"})


def test_an_outsiders_answer_releases_nothing_until_a_member_does(sortie, site):
    script = KEEP_PROMPT + 'grep -q Answer "$SORTIE_PROMPT_FILE" || echo blocked > .sortie/status'
    sortie.serve(site, mock={"script": script})
    site.label(number := site.open_issue(by="outsider"), "ready")
    until(lambda: "needs-human" in site.labels(number))
    site.comment(number, "MARK go on", by="outsider")
    site.edit(number, "Answer", by="outsider")
    site.label(number, "seen")
    until(lambda: "seen" in sortie.state()["parked"][0]["issue_labels"])
    site.unlabel(number, "needs-human")
    until(lambda: "review" in site.labels(number))
    assert len(sortie.dispatches()) == 2
    assert "MARK" not in sortie.output("prompts")


def test_secrets_reach_neither_agent_nor_hook_unless_named_and_are_masked_everywhere(
    sortie, github
):
    secrets = {
        "MY_PAT": github.settings["api_key"],
        "SORTIE_HOOK": SECRET,
        "SORTIE_DEPLOY_TOKEN": "deploy-token-1",
        "AWS_SECRET_ACCESS_KEY": "dummy-aws-key-1",
        "UNRELATED": "unrelated-value",
    }
    sortie.env |= secrets | {"ANTHROPIC_API_KEY": "dummy-model-key", "WANTED": "wanted-value"}
    sortie.serve(
        github,
        tracker={"api_key": "$MY_PAT", "webhook_secret": "$SORTIE_HOOK"},
        agent=fake_claude("leaks", pass_env=["WANTED"]),
        sandbox={"enabled": False},  # In one, the agent would have no key to leak.
        hooks={
            "before_run": 'env > "$SORTIE_OUT/hook"',
            "after_run": "echo $SORTIE_DEPLOY_TOKEN; exit 1",
        },
        notifications=[{"kind": "tracker_comment", "events": ["session.stopped"]}],
    )
    number = github.open_issue(labels=["ready"])
    (comment,) = until(lambda: github.comments(number))
    seen = (
        sortie.output("seen")
        + sortie.output("hook")
        + str([p.environ() for p in sortie.processes()[1:2]])
    )
    assert [value for value in secrets.values() if value in seen] == []
    assert "wanted-value" in sortie.output("seen")
    assert "my key is [redacted]" in comment
    assert sortie.logs("hook failed")[0]["hook_output"] == "[redacted]\n"
    stored = b"".join(
        path.read_bytes() for path in sortie.folder.glob(".sortie.db*") if path.is_file()
    )
    shown = (
        sortie.log_file.read_text() + json.dumps(sortie.state()) + stored.decode(errors="ignore")
    )
    assert [
        value for value in ("dummy-model-key", "deploy-token-1", SECRET) if value in shown
    ] == []


@pytest.mark.parametrize(
    ("secret", "headers", "status"),
    [
        ("", {}, 200),
        ("", {"Host": "tunnel.example.com"}, 401),
        ("", {"X-Forwarded-For": "203.0.113.9"}, 401),
        (SECRET, {}, 401),
    ],
)
def test_the_api_is_open_only_to_this_machine_and_only_without_webhooks(
    sortie, github, secret, headers, status
):
    sortie.configure(github, tracker={"webhook_secret": secret}, server={"token": ""})
    (sortie.folder / ".sortie.db.token").write_text(token := "operator-token-1")
    with httpx.Client(base_url=sortie.start().url, headers=headers, trust_env=False) as stranger:
        assert stranger.get("/api/v1/state").status_code == status
        assert [stranger.get(path).status_code for path in ("/livez", "/readyz")] == [200, 200]
        assert stranger.post("/runner/v1/claim").status_code == 404
        stranger.headers["Authorization"] = f"Bearer {token}"
        assert stranger.post("/api/v1/refresh").status_code == 202
        assert (
            stranger.post("/api/v1/refresh", headers={"Origin": "https://example.com"}).status_code
            == 403
        )
        assert stranger.get("/api/v1/refresh").json()["error"]["code"] == "method_not_allowed"
