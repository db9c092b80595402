"""Cloning, committing and pushing with `workspace.repo`."""

import subprocess

import pytest

from tests.support.repos import Clone
from tests.support.scripts import AWAIT_GATE, KEEP_PROMPT, open_gate
from tests.support.waiting import until

QUICK = {"max_retry_backoff_ms": 50}


@pytest.fixture
def origin(tmp_path):
    subprocess.run(["git", "init", "-q", "--bare", "-b", "trunk", tmp_path / "origin"], check=True)
    return tmp_path / "origin"


@pytest.fixture
def person(sortie, origin, tmp_path):
    clone = Clone(tmp_path / "person", origin, sortie.env)
    clone.push("trunk", "a", "one")
    return clone


def serve(sortie, github, origin, script, **settings):
    sortie.serve(github, workspace={"repo": str(origin)}, mock={"script": script}, **settings)
    return github.open_issue(labels=["ready"])


def again(github, number):
    github.label(number, "ready")
    github.unlabel(number, "review")


def handed_off(sortie, github, number, runs=1):
    until(
        lambda: (
            len(sortie.logs("worker exiting")) >= runs
            and github.labels(number) == {"review"}
            and sortie.is_at_rest()
        )
    )


def test_what_the_agent_leaves_is_pushed_to_the_issues_branch_whatever_it_checked_out(
    sortie, github, origin, person
):
    base = person.tip("trunk")
    number = serve(
        sortie,
        github,
        origin,
        "git checkout -q trunk; echo two > a",
        hooks={"after_run": "echo x > formatted"},
    )
    handed_off(sortie, github, number)
    assert person.files("sortie/1") == {"a": "two", "formatted": "x"}
    assert person.tip("trunk") == base


def test_a_run_that_changed_nothing_pushes_no_branch(sortie, github, origin, person):
    handed_off(
        sortie, github, serve(sortie, github, origin, "echo no-change-needed > .sortie/status")
    )
    assert "sortie" not in person.git("ls-remote", "origin")


def test_a_rule_may_name_its_own_repository(sortie, github, origin, person):
    rules = [{"name": "here", "match": {"title": "menu"}, "repo": str(origin)}]
    sortie.serve(
        github, dispatch={"rules": rules}, workspace={"repo": "/absent"}, mock={"script": "touch b"}
    )
    handed_off(sortie, github, github.open_issue(labels=["ready"]))
    assert set(person.files("sortie/1")) == {"a", "b"}


def test_a_persons_commits_survive_a_rewrite_and_a_run_that_overlaps_them(
    sortie, github, origin, person
):
    script = (
        "if [ -e theirs ]; then git commit -q --amend -m rewritten; fi; "
        + '[ ! -e "$SORTIE_OUT/wait" ] || { '
        + AWAIT_GATE
        + "}; echo x >> ours"
    )
    handed_off(sortie, github, number := serve(sortie, github, origin, script))
    first = person.push("sortie/1", "theirs", "1")
    again(github, number)
    handed_off(sortie, github, number, runs=2)
    (sortie.out / "wait").touch()
    again(github, number)
    sortie.output("pid")
    second = person.push("sortie/1", "later", "2")
    open_gate(sortie)
    handed_off(sortie, github, number, runs=3)
    assert person.files("sortie/1") == {"a": "one", "theirs": "1", "later": "2", "ours": "x\nx\nx"}
    assert {first, second} <= set(person.git("rev-list", "origin/sortie/1").split())


def test_an_agent_that_starts_over_undoes_its_own_changes_but_never_a_persons(
    sortie, github, origin, person
):
    script = (
        'git reset -q --hard "$(git log -1 --format=%H --grep="Change a")"; '
        'echo x >> "$SORTIE_OUT/runs"; touch run$(grep -c x "$SORTIE_OUT/runs")'
    )
    handed_off(sortie, github, number := serve(sortie, github, origin, script))
    again(github, number)
    handed_off(sortie, github, number, runs=2)
    assert set(person.files("sortie/1")) == {"a", "run2"}
    person.push("sortie/1", "theirs", "1")
    for runs in (3, 4):
        again(github, number)
        handed_off(sortie, github, number, runs)
        assert {"theirs", f"run{runs}"} <= set(person.files("sortie/1"))


def test_a_conflict_with_a_persons_commit_goes_back_to_the_agent(sortie, github, origin, person):
    mend = "git merge -q origin/sortie/1; echo both > a"
    script = (
        KEEP_PROMPT
        + f'if [ ! -e "$SORTIE_OUT/gate" ]; then echo ours > a; {AWAIT_GATE} else {mend}; fi'
    )
    number = serve(sortie, github, origin, script, agent=QUICK)
    sortie.output("pid")
    theirs = person.push("sortie/1", "a", "theirs")
    open_gate(sortie)
    handed_off(sortie, github, number)
    assert "origin/sortie/1 has commits that conflict" in sortie.output("prompts")
    assert person.files("sortie/1") == {"a": "both"}
    assert theirs in person.git("rev-list", "origin/sortie/1")


def test_work_done_before_a_failure_counts_as_evidence_for_the_retry(sortie, github):
    script = '[ "$SORTIE_ATTEMPT" != 0 ] || { touch work; exit 1; }'
    sortie.serve(
        github, hooks={"after_create": "git init -q ."}, mock={"script": script}, agent=QUICK
    )
    handed_off(sortie, github, github.open_issue(labels=["ready"]), runs=2)
    assert len(sortie.dispatches()) == 2
