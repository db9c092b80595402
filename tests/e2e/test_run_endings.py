"""A run ends when its real agent is done, however the agent says so."""

from contextlib import contextmanager

import pytest

from tests.fakes.scripted_model import ScriptedModel, Step
from tests.support.programs import PROGRAMS, unprivileged_claude
from tests.support.waiting import until

QUESTION, SUMMARY = "Should the shed be blue or green?", "I painted the shed blue."


@contextmanager
def served(sortie, gitea, steps, program=unprivileged_claude, **others):
    """Yields the model and an issue's number. The limit on turns is the default."""
    with ScriptedModel(steps) as model:
        settings = program(model.url).use_in(sortie)
        settings["agent"]["max_turns"] = 20
        sortie.serve(gitea, workspace={"repo": True}, pull_request={}, **settings, **others)
        yield model, gitea.open_issue(labels=["ready"])
    assert model.errors == []


def await_label(gitea, number, label):
    until(lambda: label in gitea.labels(number), timeout=120)


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_question_in_prose_reaches_a_person(sortie, gitea, program, program_cache):
    sortie.env["XDG_CACHE_HOME"] = str(program_cache)
    with served(sortie, gitea, [Step(text=QUESTION, repeat=True)], program) as (model, number):
        await_label(gitea, number, "needs-human")
        until(lambda: QUESTION in "".join(gitea.comments(number)))
    _, reminded = model.conversations()
    assert reminded.count("You have not told Sortie how this ends") == 1


def test_a_summary_in_prose_is_used_after_one_reminder(sortie, gitea):
    steps = Step(shell="echo blue > shed"), Step(text=SUMMARY, repeat=True)
    with served(sortie, gitea, steps) as (model, number):
        await_label(gitea, number, "review")
    assert SUMMARY in gitea.pull_text(2)[1]
    assert model.conversations()[-1].count("You have not told Sortie how this ends") == 1


def test_finish_gives_the_description_and_a_repair_goes_on_in_the_same_session(sortie, gitea):
    summary = "\n\n".join(f"Plank {n} is painted." for n in range(200))
    steps = (
        Step(shell="echo blue > shed; git stash -qu; touch brush"),
        Step(tool="finish", input={"summary": summary}),
        Step(),
        Step(shell="git stash pop"),
    )
    with served(sortie, gitea, steps) as (model, number):
        await_label(gitea, number, "review")
    assert summary in gitea.pull_text(2)[1]
    last = model.conversations()[-1]
    assert last.index("git stash -qu") < last.index("There are stashed changes")
    assert len(sortie.dispatches()) == 1


def test_ask_parks_the_issue_with_its_question(sortie, gitea):
    steps = [Step(tool="ask", input={"question": QUESTION})]
    with served(sortie, gitea, steps, notifications=[{"kind": "tracker_status"}]) as (_, number):
        await_label(gitea, number, "needs-human")
        until(lambda: QUESTION in "".join(gitea.comments(number)))
    assert len(sortie.logs("turn started")) == 1


def test_a_question_in_prose_is_asked_once_where_the_agent_moves_the_issue_itself(shop):
    asking = [f"echo '{QUESTION}'"] * 2
    number = shop.serve(*asking, tracker={"handoff_state": None}, agent={"max_turns": 20})
    assert shop.parked(number)["statement"] == QUESTION
    assert shop.turns(number) == 2


def test_a_question_in_prose_is_posted_once_also_where_no_evidence_is_asked_for(sortie, gitea):
    settings = {
        "tracker": {"handoff_evidence": "off"},
        "notifications": [
            {"kind": "tracker_comment", "events": ["session.stopped", "issue.parked"]}
        ],
    }
    with served(sortie, gitea, [Step(text=QUESTION, repeat=True)], **settings) as (_, number):
        await_label(gitea, number, "needs-human")
        until(lambda: QUESTION in "".join(gitea.comments(number)))
        sortie.instance.stop()  # It sends what is still queued.
    assert "".join(gitea.comments(number)).count(QUESTION) == 1


def test_an_ignored_file_that_the_agent_wrote_is_named_to_it_and_then_to_reviewers(sortie, gitea):
    path = sortie.workspace("1") / "lib/paint.py"
    steps = (
        Step(shell="echo lib/ > .gitignore"),
        Step(tool="Write", input={"file_path": str(path), "content": "BLUE = 1"}),
        Step(tool="finish", input={"summary": SUMMARY}),
    )
    with served(sortie, gitea, steps) as (model, number):
        await_label(gitea, number, "review")
    assert "Git ignores the new lib/paint.py" in model.conversations()[-1]
    assert "Please check: Git ignores the new lib/paint.py" in gitea.pull_text(2)[1]
