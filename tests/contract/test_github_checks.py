"""The verdict on a commit's checks at GitHub, for a classic token and for a fine-grained one."""

import pytest

from sortie_engine.control.ports.tracker import TrackerError
from tests.fakes.server import Reply
from tests.support.forges import Visitor
from tests.support.openapi import assert_answers_fit

SHA, REPO = "abc", "acme/shop"
UNREADABLE = ("Checks", "pending")


@pytest.fixture
async def forge(github, tmp_path):
    async with Visitor(github, tmp_path) as visitor:
        yield visitor.forge()
    if any(exchange.status == 200 for exchange in github.exchanges):
        assert_answers_fit(github.exchanges)


@pytest.fixture(params=["classic", "fine-grained"])
def results(request, github, forge):
    """Reads the checks. A fine-grained token must see the same, and that it cannot see all."""
    if is_partial := request.param == "fine-grained":
        github.fine_grained = {"actions": "read", "statuses": "read"}

    async def read():
        found = [(check.name, check.result) for check in await forge.checks(REPO, SHA)]
        if is_partial:
            assert found.pop() == UNREADABLE
        return sorted(found)

    return read


async def test_a_failure_counts_until_its_workflow_runs_again(github, results):
    github.report(SHA, "title", "failed")
    assert await results() == [("title", "failed")]
    github.start_workflow(SHA)
    assert await results() == [("ci", "pending")]
    github.report(SHA, "title", "passed")
    assert await results() == [("title", "passed")]


@pytest.mark.parametrize(
    ("workflow", "event", "later"),
    [
        ("other", "pull_request", "passed"),
        ("ci", "push", "passed"),
        ("ci", "pull_request", "skipped"),
    ],
)
async def test_a_failure_outlasts_what_did_not_try_it_again(
    github, results, workflow, event, later
):
    github.report(SHA, "test", "failed")
    github.start_workflow(SHA, workflow, event)
    github.report(SHA, "test", later, workflow=workflow)
    assert await results() == [("test", "failed"), ("test", "passed")]


async def test_a_workflow_is_pending_between_two_jobs(github, results):
    run = github.start_workflow(SHA, has_more_jobs=True)
    github.report(SHA, "build", "passed")
    assert await results() == [("build", "passed"), ("ci", "pending")]
    github.report(SHA, "test", "passed")
    github.finish_workflow(run)
    assert await results() == [("build", "passed"), ("test", "passed")]


async def test_a_workflow_that_cannot_start_has_failed(github, forge, results):
    github.report(SHA, "lint", "passed", workflow="other")
    github.start_workflow(SHA, conclusion="startup_failure")
    assert await results() == [("ci", "failed"), ("lint", "passed")]
    assert [await forge.log(REPO, check) for check in await forge.checks(REPO, SHA)][:2] == [""] * 2


async def test_a_job_past_its_time_limit_has_failed_once_all_has_ended(github, forge, results):
    run = github.start_workflow(SHA, has_more_jobs=True)
    github.report(SHA, "test", "cancelled", "The job has exceeded its time")
    assert await results() == [("ci", "pending"), ("test", "pending")]
    github.finish_workflow(run)
    assert await results() == [("test", "failed")]
    assert "exceeded" in await forge.log(REPO, (await forge.checks(REPO, SHA))[0])


async def test_what_a_later_run_cancelled_does_not_count(github, results):
    github.start_workflow(SHA, event="push", conclusion="cancelled")
    github.start_workflow(SHA, event="push")
    for name in ("lint", "test (${{ matrix.os }})"):
        github.report(SHA, name, "cancelled")
    github.start_workflow(SHA)
    for name in ("lint", "test (linux)"):
        github.report(SHA, name, "passed")
    assert await results() == [("lint", "passed"), ("test (linux)", "passed")]


async def test_a_failure_comes_before_the_jobs_that_it_cancelled(github, forge):
    github.report(SHA, "test (mac)", "cancelled")
    github.report(SHA, "test (linux)", "failed")
    assert [check.name for check in await forge.checks(REPO, SHA)] == ["test (linux)", "test (mac)"]


async def test_statuses_and_other_apps_are_checks_too(github, forge):
    github.set_status(SHA, "jenkins", "error", "No space left")
    github.report(SHA, "scan", "timed_out", "Took too long", app="scanner")
    checks = await forge.checks(REPO, SHA)
    assert [(c.name, c.result, await forge.log(REPO, c)) for c in checks] == [
        ("scan", "failed", "Took too long"),
        ("jenkins", "failed", "No space left"),
    ]


@pytest.mark.parametrize(
    ("lacking", "name"),
    [("checks", "Checks"), ("actions", "Actions"), ("statuses", "Commit statuses")],
)
async def test_a_partial_view_never_shows_that_all_passed(github, forge, lacking, name):
    github.fine_grained = dict.fromkeys({"checks", "actions", "statuses"} - {lacking}, "read")
    github.report(SHA, "test", "passed")
    found = [(c.name, c.result, c.conclusion) for c in await forge.checks(REPO, SHA)]
    assert found == [("test", "passed", "success"), (name, "pending", "unreadable")]


async def test_a_token_that_may_read_nothing_is_an_error(github, forge):
    github.fine_grained = {}
    with pytest.raises(TrackerError, match="auth_error"):
        await forge.checks(REPO, SHA)


async def test_a_server_without_actions_is_read_in_full(github, forge):
    github.interfere = lambda request: "/actions/" in request.path and Reply(404)
    github.set_status(SHA, "jenkins", "success", "")
    assert [check.result for check in await forge.checks(REPO, SHA)] == ["passed"]
