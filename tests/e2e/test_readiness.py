"""A readiness stage before the real work, with the real Claude Code program.

These run on the example in the manual. `--readiness FOLDER` runs them on another copy of it.
"""

import shutil

import pytest

from sortie_engine.workflow.document import parse
from tests.fakes.scripted_model import ScriptedModel, Step
from tests.fakes.server import Reply
from tests.support.claude import prompts, use_claude
from tests.support.service import NO_SWEEP, OPERATOR_TOKEN, SECRET
from tests.support.sites import BOARDS, FORGES, on
from tests.support.waiting import until
from tests.support.workflows import merged, write_workflow

REPOSITORY = "git init -q . && git commit -q --allow-empty -m start"


def status(text):
    return [Step(shell=f"printf '{text}' > .sortie/status"), Step()]


READY = status("no-change-needed\\nReady: a price column.\\n")
VAGUE = status("blocked\\nWhich screen?\\nWhat should it do?\\n")
BUILD = [Step(shell="echo prices > menu.txt"), *status("needs-human-review\\n")]


@pytest.fixture
def model():
    with ScriptedModel([]) as scripted:
        yield scripted
    assert not scripted.errors


@pytest.fixture
def write(request, sortie, model):
    """Writes the workflow as it is, but for where the tracker and the agent are."""

    def written(site, **more):
        folder = request.config.getoption("readiness")
        shutil.copytree(
            folder / "prompts", sortie.folder / "prompts", copy_function=shutil.copyfile
        )
        (sortie.folder / "prompts").chmod(0o700)
        document = parse((folder / "WORKFLOW.md").read_text(), "")
        here = {
            "tracker": site.settings | {"webhook_secret": SECRET},
            "polling": NO_SWEEP,
            "workspace": {"root": str(sortie.folder / "workspaces")},
            "hooks": {"after_create": REPOSITORY},
            "server": {"token": OPERATOR_TOKEN},
        }
        settings = merged(merged(merged(document.settings, here), use_claude(sortie, model)), more)
        write_workflow(sortie.folder, settings, document.prompt)
        return settings

    return written


def wait(condition):
    return until(condition, timeout=90)


@on(FORGES + BOARDS)
def test_a_clear_issue_passes_the_check_and_is_built_on_the_main_model(sortie, site, model, write):
    model.steps += READY + BUILD
    settings = write(site)
    assert sortie.run("validate").stderr == ""
    sortie.serve_as_written(site)
    number = site.open_issue("Show prices", "Add a price column to menu.txt.", labels=["backlog"])
    wait(lambda: site.labels(number) == {"review", "stage-implement"})

    assert sortie.logs("stage hop made", source_rule="readiness", target_rule="implement")
    assert [record["rule_name"] for record in sortie.dispatches()] == ["readiness", "implement"]
    comment = site.comments(number)[0]
    assert comment.startswith("Sortie session completed (agent signaled: no-change-needed).\n")
    assert "\n\nReady: a price column." in comment
    models = [request.body["model"] for request in model.requests if request.body.get("tools")]
    cheap, main = (
        settings["dispatch"]["rules"][0]["claude-code"]["model"],
        settings["claude-code"]["model"],
    )
    assert models == [cheap] * 2 + [main] * 3
    assert "readiness stage judged this issue ready" in prompts(model)[-1]
    assert prompts(model)[-1].count("Ready: a price column") == 1


@on(FORGES + BOARDS)
def test_a_vague_issue_is_parked_answered_and_finished(sortie, site, model, write):
    model.steps += VAGUE + READY + BUILD
    write(site)
    sortie.serve_as_written(site)
    site.label(number := site.open_issue("fix the thing", by="outsider"), "backlog")
    wait(lambda: site.labels(number) == {"backlog", "needs-human"} and site.comments(number))

    assert sortie.logs("issue parked", reason="agent_blocked")
    headline, duration, rest = site.comments(number)[0].split("\n", 2)
    assert headline == "Sortie session completed (agent signaled: blocked)."
    assert duration[:10] == "Duration: "
    assert rest.startswith("Turns: 1\n\nWhich screen?\nWhat should it do?")
    state = sortie.state()
    assert {
        "reason": "agent_blocked",
        "rule_name": "readiness",
        "label": "needs-human",
    }.items() <= state["parked"][0].items()
    assert state["attention"][0]["reason_text"] == "Parked: the agent needs a person"

    site.edit(number, "The menu screen should show prices.", by="outsider")
    site.comment(number, "An outsider's aside", by="outsider")
    site.comment(number, "In euros, please")
    site.unlabel(number, "needs-human")
    wait(lambda: site.labels(number) == {"review", "stage-implement"})
    messages = [
        request.body["messages"] for request in model.requests if request.body.get("tools")
    ][2]
    released = str(messages[3:])  # What comes before is the parked session, resumed.
    assert all(
        text in released for text in ("should show prices", "Which screen?", "In euros, please")
    )
    assert not any(text in released for text in ("outsider's aside", "agent signaled"))
    assert [record["rule_name"] for record in sortie.dispatches()] == [
        "readiness",
        "readiness",
        "implement",
    ]


def test_a_stage_label_set_by_a_person_skips_the_check(sortie, gitea, model, write):
    model.steps += BUILD
    write(gitea)
    sortie.serve_as_written(gitea)
    number = gitea.open_issue(labels=["stage-implement", "backlog"])
    wait(lambda: "review" in gitea.labels(number))
    assert "nobody has checked it" in prompts(model)[0]


@pytest.mark.parametrize("verdict", ["no-change-needed: ready", "blocked: which screen?"])
def test_a_verdict_that_is_not_alone_on_its_line_is_retried_with_a_warning(
    sortie, gitea, model, write, verdict
):
    model.steps += status(verdict)
    write(gitea, agent={"max_turns": 2})
    sortie.serve_as_written(gitea)
    number = gitea.open_issue(labels=["backlog"])
    wait(lambda: sortie.state()["retrying"])
    assert sortie.logs("unrecognized .sortie/status value", value=verdict)
    assert sortie.logs("handoff withheld by evidence policy")
    assert gitea.labels(number) == {"backlog"}


def test_without_notifications_only_the_question_is_posted(sortie, gitea, model, write):
    model.steps += VAGUE + READY + BUILD
    write(gitea, notifications=[])
    sortie.serve_as_written(gitea)
    number = gitea.open_issue(labels=["backlog"])
    wait(lambda: "needs-human" in gitea.labels(number))
    gitea.label(number, "in-progress")  # The other gesture: a move to another active state.
    gitea.unlabel(number, "backlog")
    wait(lambda: gitea.labels(number) == {"review", "stage-implement"})
    assert sortie.logs("issue unparked", trigger="state_changed")
    (question,) = gitea.comments(number)
    assert question.startswith("@member I have a question:\n\nWhich screen?")


@pytest.mark.parametrize(
    ("text", "ending"),
    [("blocked\\n", "Turns: 1"), ("blocked\\n" + "é" * 600, "éé…")],
    ids=["none", "long"],
)
def test_a_missing_reason_is_left_out_and_a_long_one_is_cut(
    sortie, gitea, model, write, text, ending
):
    model.steps += status(text)
    write(gitea)
    sortie.serve_as_written(gitea)
    number = gitea.open_issue(labels=["backlog"])
    assert wait(lambda: gitea.comments(number))[0].partition("\n\n<!--")[0].endswith(ending)


def test_a_released_issue_runs_only_once_it_is_active(sortie, gitea, model, write):
    model.steps += VAGUE + VAGUE
    write(gitea)
    sortie.serve_as_written(gitea)
    number = gitea.open_issue(labels=["backlog"])
    wait(lambda: "needs-human" in gitea.labels(number))
    gitea.unlabel(number, "backlog")
    gitea.unlabel(number, "needs-human")
    wait(lambda: sortie.state()["parked"][0]["issue_labels"] == [])
    assert len(sortie.dispatches()) == 1
    gitea.label(number, "backlog")
    sortie.wait_log("issue parked", count=2)


def test_a_label_removed_before_sortie_saw_it_counts_and_unread_comments_hold_the_issue(
    sortie, github, model, write
):
    def meddle(request):
        if request.method == "GET" and "needs-human" in github.labels(number):
            github.unlabel(number, "needs-human")
        return (
            Reply(502)
            if request.method == "GET" and request.path.endswith("/comments") and model.requests
            else None
        )

    model.steps += VAGUE + READY + BUILD
    write(github)
    github.comment(number := github.open_issue(labels=["backlog"]), "A remark")
    github.interfere = meddle
    sortie.serve_as_written(github)
    wait(lambda: sortie.holds() == {number: "park_comments_unread"})
    github.interfere = lambda _: None
    wait(lambda: "review" in github.labels(number))


def test_an_effort_meant_for_the_main_model_is_pointed_out(sortie, github, write):
    write(github, **{"claude-code": {"effort": "high"}})
    assert sortie.run("validate").stderr.startswith("warning: agent.effort.inherited: ")
