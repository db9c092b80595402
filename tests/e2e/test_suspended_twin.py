"""Two services share a store on one machine, and one of them is suspended."""

import signal
import sqlite3
from contextlib import closing, contextmanager

from tests.support.scripts import GATED, open_gate
from tests.support.service import SECRET
from tests.support.waiting import free_port, until


@contextmanager
def suspended(sortie, instance):
    with closing(sqlite3.connect(sortie.folder / ".sortie.db", timeout=30)) as store:
        store.execute("BEGIN IMMEDIATE")  # So that it is not stopped in the middle of a write.
        instance.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        instance.process.send_signal(signal.SIGCONT)


def test_runners_turn_to_the_service_that_answers(sortie, github):
    sortie.configure(github, mock=GATED)
    twin = sortie.start(port=free_port())
    github.add_hook(f"{twin.url}/webhooks/github", SECRET)
    numbers = [github.open_issue(labels=["ready"])]
    sortie.output("pid")  # This runner has only ever talked to the twin.
    github.hooks = []
    sortie.serve_as_written(github)
    with suspended(sortie, twin):
        numbers += [github.open_issue(labels=["ready"]) for _ in range(3)]
        open_gate(sortie)
        until(lambda: all(github.labels(number) == {"review"} for number in numbers))
    assert [sortie.output(f"started-{number}") for number in numbers] == ["0\n"] * 4
    assert len(sortie.dispatches()) == 4
