"""`sortie serve` on DynamoDB. Each folder stands for a machine, with runners of its own."""

from tests.support.emulators import aws_variables
from tests.support.scripts import GATED, open_gate
from tests.support.service import Sortie
from tests.support.waiting import until


def test_a_machine_that_joins_leaves_anothers_run_alone_and_a_pause_reaches_both(
    tmp_path, github, ministack
):
    with Sortie(tmp_path / "a") as one, Sortie(tmp_path / "b") as two:
        for machine in (one, two):
            machine.env |= aws_variables(f"http://127.0.0.1:{ministack}") | {
                "SORTIE_OUT": str(one.out)
            }
        settings = {"store": {"kind": "dynamodb"}, "mock": GATED}
        one.serve(github, **settings)
        first = github.open_issue(labels=["ready"])
        one.output("pid")
        two.serve(github, **settings)  # At its start it probes every live run.
        assert "the table sortie" in two.run("pause").stdout
        second = github.open_issue(labels=["ready"])
        until(lambda: one.holds() == {second: "paused"})
        open_gate(one)
        until(lambda: github.labels(first) == {"review"})
        assert one.output(f"started-{first}") == "0\n"
        assert one.run("resume").returncode == 0
        until(lambda: github.labels(second) == {"review"})
        assert len(one.dispatches() + two.dispatches()) == 2
