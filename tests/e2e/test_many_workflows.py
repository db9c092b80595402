"""Several workflows in one service."""

import json
from itertools import accumulate

import pytest

from tests.fakes.gitlab_shapes import PROJECT_ID
from tests.support.scripts import GATED, NOTE_START, open_gate
from tests.support.service import SECRET
from tests.support.waiting import until
from tests.support.workflows import merged, write_workflow


def add_workflow(sortie, folder="second", **settings):
    """A copy of the first workflow, with changes."""
    return str(write_workflow(sortie.folder / folder, merged(sortie.settings, settings)))


def test_a_delivery_is_checked_against_the_secret_of_the_workflow_that_it_names(sortie, github):
    sortie.configure(github, tracker={"webhook_secret": ["the-new-secret", SECRET]})
    second = add_workflow(
        sortie, tracker={"project": "acme/other", "webhook_secret": "another-secret"}
    )
    url = sortie.start("WORKFLOW.md", second).url + "/webhooks/github"
    payload = github.payload(number := github.open_issue(labels=["ready"]))
    assert github.deliver(url, "another-secret", payload).status_code == 401
    unserved = github.deliver(
        url, "another-secret", payload | {"repository": {"full_name": "acme/third"}}
    )
    assert unserved.status_code == 200
    assert unserved.json()["issues"] == []
    assert sortie.dispatches() == []
    assert [github.deliver(url, s, payload).status_code for s in (SECRET, "the-new-secret")] == [
        200
    ] * 2
    until(lambda: github.labels(number) == {"review"})


def test_duplicate_names_are_refused(sortie, github):
    sortie.configure(github)
    done = sortie.run("WORKFLOW.md", add_workflow(sortie), "--port", "0")
    assert done.returncode == 1
    assert "are both named" in done.stderr


@pytest.mark.parametrize(
    ("site", "respelled"),
    [
        ("github", {}),
        ("github", {"endpoint": "{endpoint}/"}),
        ("gitlab", {"endpoint": "{endpoint}/api/v4", "project": str(PROJECT_ID)}),
    ],
    indirect=["site"],
    ids=["spelled alike", "spelled differently", "by path and by number"],
)
def test_a_ticket_that_two_would_take_is_run_by_the_first_and_flagged(sortie, site, respelled):
    sortie.configure(site, name="first", mock=GATED)
    tracker = {key: value.format(**site.settings) for key, value in respelled.items()}
    url = sortie.start("WORKFLOW.md", add_workflow(sortie, name="second", tracker=tracker)).url
    site.add_hook(f"{url}/webhooks/{site.settings['kind']}", SECRET)
    number = site.open_issue(labels=["ready"])
    (item,) = until(lambda: sortie.state()["attention"])
    assert item["kind"] == "other_workflow"
    assert '"first" takes' in item["why_text"]
    open_gate(sortie)
    until(lambda: site.labels(number) == {"review"} and sortie.is_at_rest())
    assert sortie.output("started-1") == "0\n"


def test_a_slot_that_comes_free_reaches_the_last_of_a_hundred_workflows(sortie):
    ready = [{"id": "1", "identifier": "1", "title": "t", "state": "ready"}]
    for name, issues in {"one": ready, "other": ready, "none": []}.items():
        (sortie.folder / f"{name}.json").write_text(json.dumps(issues))
    sortie.configure(
        None,
        tracker={"kind": "file"},
        file={"path": "one.json"},
        deployment={"max_concurrent_agents": 1},
    )
    idle = [
        add_workflow(sortie, f"w{n}", name=f"w{n}", file={"path": "none.json"}) for n in range(98)
    ]
    last = add_workflow(sortie, "last", name="last", file={"path": "other.json"})
    sortie.start("WORKFLOW.md", *idle, last)
    sortie.wait_log("handoff transition succeeded, releasing claim", count=2, timeout=60)
    assert sortie.logs(level="ERROR") == []


def test_a_broken_workflow_stops_no_other_and_joins_once_it_is_mended(sortie, github):
    sortie.configure(github)
    own = {"name": "second", "tracker": {"active_states": ["other"]}}
    sortie.start("WORKFLOW.md", add_workflow(sortie, agent={"max_turns": "x"}, **own))
    github.add_hook(f"{sortie.instance.url}/webhooks/github", SECRET)
    first, second = github.open_issue(labels=["ready"]), github.open_issue(labels=["other"])
    until(lambda: github.labels(first) == {"review"})
    add_workflow(sortie, **own)
    until(lambda: github.labels(second) == {"review"})


def test_an_overall_cap_holds_across_workflows_and_secrets_stay_with_their_own(sortie):
    script = (
        NOTE_START
        + 'echo 1 >> "$SORTIE_OUT/load"; sleep 0.1; echo -1 >> "$SORTIE_OUT/load"'
        + '; env >> "$SORTIE_OUT/env"'
    )
    for name in "ab":
        issues = [
            {"id": f"{n}", "identifier": f"{n}", "title": "t", "state": "ready"} for n in range(4)
        ]
        (sortie.folder / f"{name}.json").write_text(json.dumps(issues))
    sortie.env["SORTIE_OF_SECOND"] = "the-seconds-secret"
    sortie.configure(
        None, tracker={"kind": "file"}, file={"path": "a.json"}, mock={"script": script}
    )
    own = {
        "name": "second",
        "file": {"path": "b.json"},
        "tracker": {"webhook_secret": "$SORTIE_OF_SECOND"},
    }
    second = add_workflow(sortie, deployment={"max_concurrent_agents": 2}, **own)
    assert sortie.run("--once", "WORKFLOW.md", second).returncode == 0
    load = [int(change) for change in sortie.output("load").split()]
    assert max(accumulate(load)) <= 2
    assert len(load) == 16
    assert len(list(sortie.folder.glob("workspaces/[0-9]*"))) == 8
    assert "the-seconds-secret" not in sortie.output("env")
