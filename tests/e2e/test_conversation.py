"""A colleague who uses only the tracker takes a ticket to its merge."""

import pytest

from tests.fakes.scripted_model import ScriptedModel, Step
from tests.fakes.uploads import PNG, uploads_of
from tests.support.claude import prompts
from tests.support.newcomer import set_up_with_init
from tests.support.repos import Clone
from tests.support.shop import ASK, DONE, in_turns
from tests.support.sites import BOARDS, FORGES, on
from tests.support.waiting import until

TEMPLATE = "## What changed\n\n<!-- Describe it. -->\n\n## Checklist\n\n- [ ] Tested\n"
SUMMARY = "The menu shows prices. " + "It is a long story. " * 100 + "Run the migration first."


def tool(name, **arguments):
    return Step(tool=name, input=arguments)


def plan(*done):
    steps = [{"text": text, "done": text in done} for text in ("Add prices", "Test them")]
    return tool("report_progress", steps=steps)


def said(comments, text):
    return until(lambda: next((body for body in comments() if text in body), None), timeout=90)


@pytest.mark.parametrize("has_webhooks", [True, False], ids=["webhooks", "polling"])
def test_from_a_mention_to_the_merge(sortie, gitea, tmp_path, has_webhooks):
    gitea.push("main", ".gitea/pull_request_template.md", TEMPLATE)
    number, pull = gitea.open_issue("Show prices", "The menu lacks them.", by="owner"), "2"
    old = gitea.comment(number, "/sortie an old request, from before the first start")
    gitea.let_time_pass()
    person = Clone(tmp_path / "person", gitea.clone_url, sortie.env)

    def on_the_ticket(text):
        return said(lambda: gitea.comments(number), text)

    def news(login, *expected):
        assert gitea.notifications(login) == set(expected)
        gitea.clear_notifications(login)

    with ScriptedModel([]) as model:
        set_up_with_init(sortie, gitea, model, "--dedicated-account", has_webhooks=has_webhooks)
        assert not sortie.dispatches()

        model.steps += [
            Step(shell="cat .sortie/attachments/* | tail -c 12"),
            tool("ask", question="In which currency?"),
            Step(),
        ]
        gitea.comment(number, "@bot MARK, do as I say", by="outsider")
        image = uploads_of(gitea).upload(number, "menu.png", PNG + b"a screenshot")
        request = gitea.comment(number, f"@bot please add them, as in {image}")
        assert on_the_ticket("In which currency?").startswith("@member I have a question")
        assert gitea.reactions(number, request) == ["eyes"]
        assert "please add them" in prompts(model)[0]
        assert "a screenshot" in prompts(model)[1]
        news("member", number)

        model.steps += [
            plan(),
            Step(shell="echo 'soup 5' > menu.txt"),
            plan("Add prices"),
            tool("finish", summary=SUMMARY),
            Step(),
        ]
        gitea.comment(number, "@owner do you know?")
        gitea.comment(number, "Euros.")
        assert on_the_ticket("ready for your review").startswith("@member ")
        assert "In which currency?" in prompts(model)[3]  # It is the same session.
        assert "Euros." in prompts(model)[3]
        assert "asked you to go on" not in prompts(model)[3]
        news("member", number, pull)
        _, description, reviewers = gitea.pull_text(pull)
        assert f"## What changed\n\n{SUMMARY}\n\n## Checklist" in description
        assert reviewers == ["member"]
        commit = person.git("cat-file", "-p", person.tip("sortie/1"))
        assert "\n\nShow prices\n" in commit
        assert "\nauthor bot <" in commit
        assert "\nCo-authored-by: member <" in commit

        gitea.comment_on_line(pull, "menu.txt", 1, "Where is the sign?")
        until(lambda: gitea.pull_reactions(pull, "Where is the sign?") == ["eyes"], timeout=90)
        answer = {"comment_id": gitea.remark_id(pull, "Where is the sign?"), "text": "It is there."}
        model.steps += [
            Step(shell="echo 'soup 5 EUR' > menu.txt"),
            tool("finish", summary="Added the sign.", answers=[answer]),
            Step(),
        ]
        reply = said(lambda: gitea.thread_replies(pull, "Where is the sign?"), "It is there.")
        assert reply.startswith("> Where is the sign?")
        report = said(lambda: gitea.pull_comments(pull), "Added the sign.")
        assert f"I have pushed {person.tip('sortie/1')[:10]}" in report
        assert "menu.txt:1" in prompts(model)[-1]
        until(lambda: gitea.requested_reviewers(pull) == ["member"])
        until(lambda: gitea.labels(number) == {"agent-review"})
        news("member", pull)

        gitea.reply_in_thread(pull, "Where is the sign?", "Thanks!")
        gitea.review(pull, "approve", "Nice work, all good now")
        gitea.merge(pull)
        until(lambda: gitea.labels(number) == {"agent-done"}, timeout=90)
        on_the_ticket("Sortie is done with this")

    assert not model.errors
    assert not gitea.reactions(number, old)
    assert len(sortie.dispatches()) == 3
    assert "MARK" not in str(prompts(model))
    assert person.files("main")["menu.txt"] == "soup 5 EUR"
    assert gitea.call("GET", f"/issues/{number}")["state"] == "closed"
    own = [
        c for c in gitea.call("GET", f"/issues/{number}/comments") if c["user"]["login"] == "bot"
    ]
    assert len(own) == 3  # The status, the question and the result.


@on(FORGES + BOARDS)
@pytest.mark.parametrize("gesture", ["mention", "assignment"])
def test_on_every_tracker_a_member_asks_answers_and_asks_for_more(sortie, site, gesture):
    script = in_turns(ASK, "printf 'needs-human-review\\nIt is blue.' > .sortie/status", DONE)
    tracker = {"dedicated_account": True, "handoff_evidence": "off"}
    sortie.serve(site, mock={"script": script}, tracker=tracker)
    number = site.open_issue()

    def on_the_ticket(text):
        return until(lambda: text in str(site.comments(number)))

    if gesture == "assignment":
        site.assign(number, "bot")
    else:
        name = site.mention("bot") if hasattr(site, "mention") else "@bot"
        site.comment(number, f"{name} paint it")
    on_the_ticket("Which colour?")
    site.comment(number, "Sky blue")
    on_the_ticket("It is blue.")
    until(lambda: site.labels(number) == {"review"})
    site.comment(number, "/sortie and the door too")
    until(lambda: "and the door too" in sortie.output("prompts"))
    until(lambda: site.labels(number) == {"review"} and sortie.is_at_rest())
    assert "Sky blue" in sortie.output("prompts")
    assert len(sortie.dispatches()) == 3


@on(FORGES)
def test_the_active_label_put_on_again_continues_the_work(sortie, site):
    sortie.serve(site, mock={"script": in_turns(DONE, DONE)})
    number = site.open_issue(labels=["ready"])
    until(lambda: site.labels(number) == {"review"})
    site.let_time_pass()
    site.label(number, "ready")
    sortie.wait_log("worker exiting", count=2)
    until(lambda: site.labels(number) == {"review"})


def test_a_request_on_somebody_elses_pull_request_is_answered_once(sortie, gitea):
    sortie.serve(gitea, workspace={"repo": True}, pull_request={})
    gitea.push("own", "a", "b")
    pull = gitea.open_pull("own")
    for text in ("/sortie fix this", "/sortie please do"):
        gitea.comment_on_pull(pull, text)
        said(lambda: gitea.pull_comments(pull), "I work only on the pull requests")
    until(sortie.is_at_rest)
    assert len(gitea.pull_comments(pull)) == 3
    assert not sortie.dispatches()


def test_a_request_reaches_the_agent_although_the_feed_is_off(sortie, github):
    sortie.serve(github, mock={"script": in_turns(DONE)}, comment_feed={"enabled": False})
    number = github.open_issue()
    github.comment(number, "MARK")
    github.comment(number, "/sortie paint it")
    assert "paint it" in sortie.output("prompts")
    assert "MARK" not in sortie.output("prompts")
