from tests.fakes.server import Inbox, Reply
from tests.support.scripts import GATED, open_gate
from tests.support.waiting import until

STATUS = [{"kind": "tracker_status"}]


def test_a_notification_outlasts_an_outage_and_a_crash_and_holds_nothing_up(sortie, github):
    with Inbox(*[Reply(503)] * 99) as failing, Inbox() as working:
        entries = [
            {
                "kind": "webhook",
                "url": inbox.url,
                "events": ["session.started", "session.completed"],
            }
            for inbox in (failing, working)
        ]
        sortie.serve(github, notifications=entries)
        number = github.open_issue(labels=["ready"])
        until(lambda: github.labels(number) == {"review"} and len(working.received) == 2)
        sortie.instance.kill()
        failing.refusals.clear()
        sortie.start()
        until(lambda: len(failing.received) == 2)
    assert [request.body["event_type"] for request in failing.received] == [
        "session.started",
        "session.completed",
    ]
    assert failing.url not in sortie.log_file.read_text()


def test_one_status_comment_follows_the_run_to_its_outcome_cost_and_pull_request(sortie, site):
    scm = '{"branch": "b", "pr_number": 7, "owner": "acme", "repo": "shop"}'
    mock = {"script": GATED["script"] + f"echo '{scm}' > .sortie/scm.json"}
    rates = {"mock": {"input_per_mtok": 1000, "output_per_mtok": 1000}}
    rules = [{"name": "build", "agent": "mock"}]
    sortie.serve(
        site, mock=mock, notifications=STATUS, token_rates=rates, dispatch={"rules": rules}
    )
    number = site.open_issue(labels=["ready"])
    assert "Sortie is working on this (stage `build`)" in until(lambda: site.comments(number))[0]
    open_gate(sortie)
    until(lambda: "Sortie has finished." in site.comments(number)[0])
    (status,) = [text for text in site.comments(number) if text.startswith("**")]
    assert all(
        text in status for text in ("Duration: ", "Cost: $0.15", "Pull request: acme/shop#7")
    )


def test_the_status_comment_tells_of_a_runner_that_died(sortie, github):
    sortie.serve(github, mock=GATED, notifications=STATUS)
    number = github.open_issue(labels=["ready"])
    sortie.output("pid")
    until(lambda: github.comments(number))
    sortie.runners()[0].kill()
    until(lambda: "The run failed; Sortie will run it again" in github.comments(number)[0])
