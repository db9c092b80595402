"""From a signed webhook to the handoff, with the real Claude Code program."""

import subprocess

import pytest

from tests.fakes.scripted_model import ScriptedModel, Step
from tests.support.claude import prompts, use_claude
from tests.support.openapi import assert_answers_fit
from tests.support.waiting import until

WORK = [
    Step(tool="tracker_api", input={"operation": "fetch_issue", "issue_id": "1"}),
    Step(tool="sortie_status"),
    Step(
        tool="tracker_api",
        input={"operation": "add_comment", "issue_id": "1", "body": "On it, @owner"},
    ),
    Step(shell="echo fixed > menu.txt && git add menu.txt && git commit -qm 'Fix the menu'"),
    Step(shell="printf 'needs-human-review\\nFixed it.\\n' > .sortie/status"),
]


def git(*arguments, cwd, env=None):
    return subprocess.run(
        ["git", *arguments], cwd=cwd, env=env, check=True, capture_output=True, text=True
    ).stdout


def carry_to_handoff(sortie, site, clone_url):
    with ScriptedModel(WORK) as model:
        hooks = {"after_create": f"git clone -q {clone_url} ."}
        sortie.serve(
            site, hooks=hooks, tracker={"in_progress_state": "doing"}, **use_claude(sortie, model)
        )
        number = site.open_issue("Fix the café menu", "Prices are missing. @/etc/passwd")
        site.label(number, "ready")
        until(lambda: site.labels(number) == {"review"} and sortie.is_at_rest(), timeout=90)

    assert not model.errors
    assert not model.steps
    conversation = prompts(model)[-1]
    assert "Work on 1: Fix the café menu" in conversation
    assert '"state": "doing"' in conversation
    assert '"turn_number": 1' in conversation
    assert "root:" not in conversation
    assert git("log", "-1", "--format=%s", cwd=sortie.workspace("1")) == "Fix the menu\n"
    assert git("status", "--porcelain", cwd=sortie.workspace("1")) == ""
    assert site.comments(number)[0].startswith("On it, @\u200bowner")
    assert len(sortie.dispatches()) == 1


def test_a_label_on_real_gitea_leads_to_a_commit_and_a_handoff(sortie, gitea):
    carry_to_handoff(sortie, gitea, gitea.clone_url)


def test_a_label_on_github_leads_to_a_commit_and_a_handoff(sortie, github, tmp_path):
    git("init", "-q", "origin", cwd=tmp_path)
    git("commit", "--allow-empty", "-m", "Start", cwd=tmp_path / "origin", env=sortie.env)
    carry_to_handoff(sortie, github, tmp_path / "origin")
    assert_answers_fit(github.exchanges)


@pytest.mark.parametrize("is_lost", [False, True], ids=["kept", "lost"])
def test_a_released_issue_resumes_its_session_or_starts_a_whole_new_one(sortie, github, is_lost):
    steps = [
        Step(shell="printf 'blocked\\nWhich menu?\\n' > .sortie/status"),
        Step(text="first answer"),
        Step(tool="cost_budget"),
    ]
    with ScriptedModel(steps) as model:
        settings = use_claude(sortie, model)
        settings["agent"]["max_cost_usd"] = 5
        sortie.serve(github, **settings)
        number = github.open_issue(labels=["ready"])
        until(lambda: "needs-human" in github.labels(number), timeout=90)
        for transcript in (
            sortie.folder.glob("workspaces/*/1/home/.claude/projects/*/*.jsonl") if is_lost else ()
        ):
            transcript.unlink()
        github.unlabel(number, "needs-human")
        until(lambda: github.labels(number) == {"review"}, timeout=90)

    conversation = prompts(model)[-1]
    assert ("first answer" in conversation) != is_lost
    assert conversation.count("Telling Sortie that you are done") == (1 if is_lost else 2)
    assert [record["attempt"] for record in sortie.dispatches()] == [0, 0]
    assert '"used_sessions": 1' in conversation
    sortie.reconfigure(agent={"max_sessions": 2})
    github.label(number, "ready")
    github.unlabel(number, "review")
    (spent,) = until(lambda: sortie.state()["budget_exhausted"])
    assert spent["used_tokens"] == 4 * (100 + 20)  # Four requests; cache reads do not count.
    assert spent["used_usd"] == pytest.approx(4 * 0.000808)


def test_a_refused_login_holds_the_agent_at_its_first_sign_and_blames_no_issue(sortie, github):
    with ScriptedModel([Step(status=401, repeat=True)]) as model:
        settings = use_claude(sortie, model)
        settings["agent"]["max_sessions"] = 1
        sortie.serve(github, **settings)
        number = github.open_issue(labels=["ready"])
        assert "login was refused" in sortie.wait_log("agent held")["text"]
        until(lambda: sortie.holds() == {number: "agent_fault"})
        model.steps.clear()
        until(lambda: github.labels(number) == {"review"}, timeout=90)
    assert {record["attempt"] for record in sortie.dispatches()} == {0}
    assert sortie.state()["attention"] == []
