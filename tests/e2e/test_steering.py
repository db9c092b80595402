"""Talking to a running agent from the ticket."""

from tests.fakes.scripted_model import ScriptedModel, Step
from tests.support.claude import prompts, use_claude
from tests.support.scripts import AWAIT_GATE, GATED, KEEP_PROMPT, open_gate
from tests.support.waiting import is_alive, until


def reactions_on_real_gitea(gitea, comment_id):
    return gitea.call("GET", f"/issues/comments/{comment_id}/reactions")


def test_a_members_comment_reaches_the_running_turn_once_and_gets_a_reaction(sortie, gitea):
    with ScriptedModel([Step(shell=AWAIT_GATE)]) as model:
        sortie.serve(gitea, **use_claude(sortie, model))
        number = gitea.open_issue(labels=["ready"])
        sortie.output("pid")
        gitea.comment(number, "MARK", by="outsider")
        comment = gitea.comment(number, "Use the blue one")
        sortie.wait_log("comment passed to the running turn")
        open_gate(sortie)
        until(lambda: gitea.labels(number) == {"review"}, timeout=90)
    assert prompts(model)[-1].count("Use the blue one") == 1
    assert "MARK" not in prompts(model)[-1]
    assert len(sortie.logs("turn started")) == 1
    assert until(lambda: reactions_on_real_gitea(gitea, comment))[0]["user"]["login"] == "bot"


def test_where_a_turn_cannot_be_steered_a_comment_opens_another_even_after_the_last(sortie, github):
    script = KEEP_PROMPT + AWAIT_GATE + "echo needs-human-review > .sortie/status"
    sortie.serve(github, mock={"script": script})
    number = github.open_issue(labels=["ready"])
    sortie.output("pid")
    github.comment(number, "Use the blue one")
    sortie.wait_log("comment passed to the running turn")
    open_gate(sortie)
    until(lambda: github.labels(number) == {"review"})
    assert sortie.output("prompts").count("Use the blue one") == 1
    assert len(sortie.dispatches()) == 1


def test_a_comment_during_after_run_is_not_lost_even_without_its_delivery(sortie, github):
    hooks = {"after_create": "git init -q .", "after_run": AWAIT_GATE}
    sortie.serve(github, hooks=hooks, mock={"script": KEEP_PROMPT + "touch work"})
    number = github.open_issue(labels=["ready"])
    sortie.output("pid")
    github.hooks.clear()
    github.comment(number, "Use the blue one")
    open_gate(sortie)
    until(lambda: github.labels(number) == {"review"})
    assert sortie.output("prompts").count("Use the blue one") == 1


def test_stop_and_resume_from_the_ticket(sortie, site):
    sortie.serve(
        site, mock={"script": KEEP_PROMPT + GATED["script"]}, comment_feed={"enabled": False}
    )
    number = site.open_issue(labels=["ready"])
    (agent,) = sortie.pids()
    site.comment(number, "/sortie stop", by="outsider")
    site.comment(number, "/sortie stop")
    until(lambda: "needs-human" in site.labels(number))
    assert not is_alive(agent)
    open_gate(sortie)
    site.comment(number, "/sortie resume Use the blue one")
    until(lambda: site.labels(number) == {"review"})
    assert "Use the blue one" in sortie.output("prompts")
    assert [record["command"] for record in sortie.logs("command obeyed")] == ["stop", "resume"]
