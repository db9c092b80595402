"""A plan, a review by a second agent, and an epic, with real agents."""

import os
import signal
import threading
from dataclasses import replace

from tests.fakes.scripted_model import ScriptedModel, Step
from tests.support.claude import prompts, use_claude
from tests.support.programs import codex
from tests.support.repos import Clone
from tests.support.service import SECRET
from tests.support.sites import BOARDS, FORGES, on
from tests.support.waiting import until


def finish(summary, **arguments):
    return [Step(tool="finish", input={"summary": summary, **arguments}), Step()]


def create(title, **arguments):
    request = {"operation": "create_issue", "title": title, "body": f"Do {title}.", **arguments}
    return Step(tool="tracker_api", input=request)


def said(site, number, text):
    return until(lambda: text in str(site.comments(number)), timeout=90)


def test_a_plan_is_revised_and_approved_then_built_verified_and_reviewed(sortie, gitea, tmp_path):
    building = [
        *finish("Plan: list the prices in dollars."),
        *finish("Plan: list the prices in euros."),
        Step(shell="echo 'soup 5' > menu"),
        *finish("Listed the prices."),
        Step(shell="echo 'soup 5 EUR' > menu"),
        Step(),
        Step(shell="echo 'tea 2 EUR' >> menu"),
        *finish("Added tea."),
    ]
    reviewing = [
        finish("Tea is missing.")[0],
        *finish("Tea is missing.", outcome="changes"),
        *finish("Good.", outcome="approved"),
    ]
    outcomes = {"changes": "build", "approved": "handoff"}
    rules = [
        {"name": "plan", "approval": True, "next": "build"},
        {"name": "build", "stage": "building", "next": "review"},
        {"name": "review", "stage": "reviewing", "agent": "codex", "next": outcomes},
    ]
    with ScriptedModel(building) as builder, ScriptedModel(reviewing) as reviewer:
        second = codex(reviewer.url)
        settings = {"codex": second.use_in(sortie)["codex"]} | use_claude(sortie, builder)
        (own := sortie.folder / "home/bin").mkdir()  # Only the default agent has a `command`.
        (own / "codex").symlink_to(second.command[0])
        sortie.env["PATH"] = f"{own}:{sortie.env['PATH']}"
        workspace = {"repo": True, "verify": "grep EUR menu || { echo No currency; exit 1; }"}
        sortie.serve(
            gitea, workspace=workspace, pull_request={}, dispatch={"rules": rules}, **settings
        )
        number = gitea.open_issue("Show prices", labels=["ready"])
        said(gitea, number, "in dollars")
        gitea.comment(number, "We are in Paris.")
        said(gitea, number, "in euros")
        assert gitea.branches() == {"main"}
        gitea.comment(number, "/sortie approve but keep the old menu")
        until(lambda: "review" in gitea.labels(number), timeout=120)
    assert (builder.errors, reviewer.errors, list(builder.steps), list(reviewer.steps)) == ([],) * 4
    told = prompts(builder)
    assert "in euros" in told[4]
    assert "keep the old menu" in told[4]
    assert "in dollars" not in told[4]
    assert "No currency" in told[7]
    assert ("Tea is missing." in told[9], "soup 5 EUR" in told[9]) == (True, True)
    assert "Listed the prices." in str(reviewer.requests[0].body)
    assert ": passed in" in str(reviewer.requests[0].body)
    assert "Give an outcome: changes, approved." in str(reviewer.requests[1].body)
    (pull,) = gitea.call("GET", "/pulls")
    assert not gitea.is_draft(pull["number"])
    assert f"on {pull['head']['sha'][:10]}: passed" in pull["body"]
    assert "`review` ended with `approved`" in pull["body"]
    person = Clone(tmp_path / "person", gitea.clone_url, sortie.env)
    assert person.files("sortie/1")["menu"] == "soup 5 EUR\ntea 2 EUR"


SPLIT = {"name": "split", "match": {"labels": ["epic"]}, "create_issue": True}


def test_an_epic_becomes_three_ordered_tickets_in_two_repositories(sortie, gitea, gitea_server):
    other = gitea_server.new_repository()
    elsewhere = other.settings["project"]
    splitting = [
        create("schema"),
        create("api", blocked_by=["#2"]),
        create("Schema"),  # As an agent may, after a crash.
        create("app", repo="owner/not-ours"),
        create("app", repo=elsewhere),
        *finish("Three parts."),
    ]
    work = 'ls > "part-$SORTIE_ISSUE_ID"; echo needs-human-review > .sortie/status'
    rules = [
        SPLIT,
        {"name": "app", "match": {"labels": ["app"]}, "repo": elsewhere},
        {"name": "build", "agent": "mock"},
    ]
    completion = {"merge_completion": {"provider": "gitea", "target_state": "done"}}
    with ScriptedModel(splitting) as model:
        sortie.serve(
            gitea,
            workspace={"repo": True},
            pull_request={},
            reactions=completion,
            dispatch={"rules": rules},
            notifications=[{"kind": "tracker_status"}],
            mock={"script": work},
            **use_claude(sortie, model),
        )
        other.add_hook(f"{sortie.instance.url}/webhooks/gitea", SECRET)
        epic = gitea.open_issue("A shop", labels=["epic", "team-a", "ready"])
        said(gitea, epic, "I have split this")
    assert "one of the workflow" in prompts(model)[4]
    assert gitea.all_issues() == {"1": "A shop", "2": "schema", "3": "api", "4": "app"}
    for number in "24":
        until(lambda number=number: gitea.labels(number) == {"review", "team-a"}, timeout=60)
    said(gitea, "3", "Waiting until #2")
    assert not sortie.dispatches(issue_id="3")
    other.merge(1)
    gitea.merge(5)
    until(lambda: "review" in gitea.labels("3"), timeout=60)
    said(gitea, epic, "2 of 3 sub-issues are done")
    assert "part-2" in str(gitea.call("GET", "/contents?ref=sortie/3"))
    assert "review" not in gitea.labels(epic)
    gitea.merge(6)
    until(lambda: "review" in gitea.labels(epic), timeout=60)
    said(gitea, epic, "All the sub-issues are done")
    assert len(sortie.dispatches()) == 4


def test_nothing_is_built_on_a_sub_issue_whose_work_was_rejected(sortie, gitea):
    work = 'ls > "part-$SORTIE_ISSUE_ID"; echo needs-human-review > .sortie/status'
    splitting = [create("schema"), create("api", blocked_by=["#2"]), *finish("Two parts.")]
    with ScriptedModel(splitting) as model:
        sortie.serve(
            gitea,
            workspace={"repo": True},
            pull_request={},
            dispatch={"rules": [SPLIT, {"name": "build", "agent": "mock"}]},
            notifications=[{"kind": "tracker_status"}],
            mock={"script": work},
            **use_claude(sortie, model),
        )
        epic = gitea.open_issue("A shop", labels=["epic", "ready"])
        said(gitea, epic, "I have split this")
    until(lambda: "review" in gitea.labels("2"), timeout=60)
    gitea.close("4")
    gitea.close("2")
    said(gitea, "3", "It needs #2, which was dropped.")
    gitea.close("3")
    said(gitea, epic, "not all were done")
    assert not sortie.dispatches(issue_id="3")


def test_an_agent_can_mend_what_fails_only_when_the_push_is_tried_again(sortie, gitea, tmp_path):
    steps = [Step(shell="touch menu"), *finish("Done."), Step(shell="touch prices"), Step()]
    with ScriptedModel(steps) as model:
        verify = "test -e prices || { sleep 3; exit 1; }"
        workspace = {"repo": True, "verify": verify}
        sortie.serve(gitea, workspace=workspace, pull_request={}, **use_claude(sortie, model))
        number = gitea.open_issue(labels=["ready"])
        until(lambda: sortie.logs("verifying the work"), timeout=60)
        os.kill(sortie.runners()[0].pid(), signal.SIGKILL)
        until(lambda: "review" in gitea.labels(number), timeout=120)
    assert not gitea.is_draft(2)


@on([name for name in FORGES + BOARDS if name != "gitea"])
def test_on_every_tracker_a_sub_issue_waits_for_its_blocker(sortie, site):
    work = {"script": "echo needs-human-review > .sortie/status"}
    rules = [SPLIT, {"name": "build", "agent": "mock"}]
    gate = threading.Event()
    with ScriptedModel([create("schema"), replace(create("api"), gate=gate)]) as model:
        sortie.serve(site, dispatch={"rules": rules}, mock=work, **use_claude(sortie, model))
        epic = site.open_issue("A shop", labels=["epic", "ready"])
        first = until(
            lambda: next((i for i, t in site.all_issues().items() if t == "schema"), None), 60
        )
        model.steps += [create("tests", blocked_by=[first]), *finish("Three parts.")]
        assert len(sortie.dispatches()) == 1
        gate.set()
        until(lambda: "review" in site.labels(first), timeout=60)
    ids = {title: number for number, title in site.all_issues().items()}
    until(lambda: "review" in site.labels(ids["api"]) and sortie.holds().get(ids["tests"]))
    assert not sortie.dispatches(issue_id=ids["tests"])
    site.close(first)
    until(lambda: "review" in site.labels(ids["tests"]))
    site.close(ids["api"])
    site.close(ids["tests"])
    until(lambda: "review" in site.labels(epic))
