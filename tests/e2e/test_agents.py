"""Each real agent program, behind the real service."""

import subprocess
import time

import pytest

from tests.fakes.scripted_model import ScriptedModel, Step
from tests.support.programs import claude, codex, copilot, gemini, opencode
from tests.support.waiting import until

HOOKS = {"after_create": "git init -q"}
AWAIT = "touch .sortie/waiting; until [ -e .sortie/gate ]; do sleep 0.05; done"
DONE = Step(shell="echo needs-human-review > .sortie/status")


def commit(name):
    return Step(shell=f"touch {name} && git add {name} && git commit -qm {name}")


def subjects(sortie, number):
    argv = ["git", "log", "--format=%s"]
    return subprocess.check_output(argv, cwd=sortie.workspace(number), text=True).split()


@pytest.mark.parametrize("program", [codex, copilot, opencode, gemini])
def test_a_run_calls_a_tool_hears_a_comment_once_and_commits(
    sortie, github, program, program_cache
):
    comment = {"operation": "add_comment", "issue_id": "1", "body": "On it"}
    steps = Step(tool="tracker_api", input=comment), Step(shell=AWAIT), commit("menu"), DONE
    with ScriptedModel(steps) as model:
        sortie.env["XDG_CACHE_HOME"] = str(program_cache)
        sortie.serve(github, hooks=HOOKS, **program(model.url).use_in(sortie))
        number = github.open_issue(labels=["ready"])
        until((sortie.workspace(number) / ".sortie/waiting").exists, timeout=120)
        github.comment(number, "Use the blue one")
        sortie.wait_log("comment passed to the running turn")
        (sortie.workspace(number) / ".sortie/gate").touch()
        until(lambda: github.labels(number) == {"review"} and sortie.is_at_rest(), timeout=120)
    assert model.errors == []
    assert len(sortie.dispatches()) == 1
    assert subjects(sortie, number) == ["menu"]
    assert model.conversations()[-1].count("Use the blue one") == 1
    assert github.comments(number)[0].startswith("On it")


def on_path(sortie, program):
    """agent.command names only the default kind's program. The others are found by name."""
    (folder := sortie.folder / "bin").mkdir()
    (folder / "codex").symlink_to(program.command[0])
    sortie.env["PATH"] = f"{folder}:{sortie.env['PATH']}"
    program.use_in(sortie)


def test_one_program_plans_and_another_builds(sortie, github):
    rules = [
        {"name": "plan", "agent": "claude-code", "next": "build"},
        {"name": "build", "stage": "s-build", "agent": "codex"},
    ]
    with (
        ScriptedModel([commit("plan"), DONE]) as planner,
        ScriptedModel([Step(shell="ls"), commit("build"), DONE]) as builder,
    ):
        on_path(sortie, codex(builder.url))
        settings = claude(planner.url).use_in(sortie)
        sortie.serve(github, hooks=HOOKS, dispatch={"rules": rules}, codex={}, **settings)
        number = github.open_issue(labels=["ready"])
        until(lambda: "review" in github.labels(number), timeout=120)
    assert subjects(sortie, number) == ["build", "plan"]
    assert list(planner.steps) == []
    assert list(builder.steps) == []
    assert len(sortie.dispatches()) == 2


def test_a_providers_limit_holds_its_kind_until_the_reset_and_blames_no_issue(sortie, github):
    rules = [{"name": "chores", "match": {"labels": ["chore"]}, "agent": "mock"}]
    with ScriptedModel([]) as model:
        settings = codex(model.url).use_in(sortie)
        settings["agent"]["max_sessions"] = 1
        sortie.serve(github, dispatch={"rules": rules}, mock={}, **settings)
        reset = round(time.time()) + 15
        headers = {"x-codex-primary-used-percent": "100", "x-codex-primary-reset-at": str(reset)}
        model.steps.append(Step(status=429, headers=headers, error={"type": "usage_limit_reached"}))
        first = github.open_issue(labels=["ready"])
        sortie.wait_log("agent held", reason="usage_limit")
        second, chore = (github.open_issue(labels=["ready", *more]) for more in ([], ["chore"]))
        until(lambda: "review" in github.labels(chore))
        until(lambda: {row["issue_id"] for row in sortie.state()["held"]} == {first, second})
        assert set(sortie.holds().values()) == {"usage_limit"}
        until(lambda: github.labels(first) == github.labels(second) == {"review"}, timeout=120)
    _, *later = [request.at for request in model.requests if request.method == "POST"]
    assert min(later) >= reset
    assert {record["attempt"] for record in sortie.dispatches()} == {0}
