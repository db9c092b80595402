"""Neither a damaged row nor a bug in a background task stops the service in silence."""

import asyncio
import sqlite3
import time
from contextlib import closing

import pytest

from sortie_engine.control.ports.store import Key, Put
from sortie_engine.stores.sqlite import SqliteStore
from tests.support.scripts import AWAIT_GATE, open_gate
from tests.support.ssh_runs import SLOW
from tests.support.waiting import until

# Run by Python as the service starts. It makes one function fail while a file exists.
_SABOTAGE = """
import os, pkgutil

owner = pkgutil.resolve_name("{owner}")
sound = getattr(owner, "{function}")

def failing(*arguments):
    if os.path.exists(os.path.join(os.environ.get("SORTIE_OUT", "/nowhere"), "bug")):
        raise RuntimeError("a bug")
    return sound(*arguments)

setattr(owner, "{function}", failing)
"""


def store_row(sortie, table, name, body):
    async def write():
        store = SqliteStore(sortie.folder / ".sortie.db")
        await store.write([Put(Key(f"github-acme-shop/{table}", name), body)])
        await store.close()

    asyncio.run(write())


@pytest.mark.parametrize(
    ("table", "name"),
    [
        ("marks", "read  9"),
        ("marks", "nonsense"),
        ("marks", "dance  9"),
        ("timers", "!"),
        ("timers", "000000000000001 dance  9"),
        ("meta", "sweep"),
    ],
)
def test_the_sweep_goes_on_past_a_damaged_row(sortie, github, table, name):
    sortie.configure(github, polling={"interval_ms": 1000})
    sortie.start()
    store_row(sortie, table, name, "{")
    for _ in range(2):  # The second is found by a sweep that began after the damage.
        number = github.open_issue(labels=["ready"])
        until(lambda number=number: github.labels(number) == {"review"})
    assert sortie.instance.http.get("/readyz").status_code == 200


def test_a_damaged_record_is_named_and_holds_up_no_other_issue(sortie, github):
    sortie.configure(github, polling={"interval_ms": 1000})
    sortie.start()
    store_row(sortie, "issues", "1", "{}")
    damaged, sound = (github.open_issue(labels=["ready"]) for _ in range(2))
    until(lambda: github.labels(sound) == {"review"})
    named = f'the row "{damaged}" of "github-acme-shop/issues"'
    assert named in sortie.wait_log("issue skipped")["error"]
    assert named in sortie.instance.http.get(f"/api/v1/{damaged}").json()["error"]["message"]


def change_rows(sortie, statement, table):
    with closing(sqlite3.connect(sortie.folder / ".sortie.db", timeout=30)) as database, database:
        assert database.execute(f"{statement} WHERE partition LIKE ?", [f"%/{table}"]).rowcount


def one_runs_and_one_waits(sortie, github):
    sortie.serve(github, agent={"max_concurrent_agents": 1}, mock={"script": AWAIT_GATE})
    running = github.open_issue(labels=["ready"])
    sortie.output("pid")
    waiting = github.open_issue(labels=["ready"])
    until(lambda: waiting in sortie.holds())
    return running, waiting


@pytest.mark.parametrize("table", ["live", "queue", "slots"])
def test_a_damaged_row_of_an_index_is_named_and_rebuilt(sortie, github, table):
    numbers = one_runs_and_one_waits(sortie, github)
    change_rows(sortie, "UPDATE items SET body = CAST(x'7bff7d' AS TEXT)", table)
    for path in ("/api/v1/state", "/api/v1/health", "/metrics"):
        assert sortie.instance.http.get(path).status_code == 200
    assert f'/{table}"' in sortie.wait_log("damaged row skipped")["error"]
    sortie.instance.stop()
    sortie.start()
    sortie.wait_log("rows rebuilt from the record")
    open_gate(sortie)
    until(lambda: all(github.labels(number) == {"review"} for number in numbers))


def test_deleting_the_damaged_record_of_a_running_issue_frees_its_slot(sortie, github):
    numbers = one_runs_and_one_waits(sortie, github)
    store_row(sortie, "issues", numbers[0], "{")
    assert sortie.state()["running"] == []
    sortie.instance.stop()
    change_rows(sortie, "DELETE FROM items", "issues")
    sortie.start()
    open_gate(sortie)
    until(lambda: all(github.labels(number) == {"review"} for number in numbers))


def test_a_damaged_run_is_left_out_of_the_history(sortie, github):
    sortie.serve(github)
    number = github.open_issue(labels=["ready"])
    until(lambda: sortie.instance.http.get("/api/v1/runs").json()["runs"])
    store_row(sortie, "history", f"{time.time_ns() // 10**6 - 1:015d} damaged", "{")
    runs, stats = (sortie.instance.http.get(f"/api/v1/{path}").json() for path in ("runs", "stats"))
    assert [run["issue_id"] for run in runs["runs"]] == [number]
    assert stats["runs"] == 1


@pytest.mark.parametrize(
    ("task", "owner", "function"),
    [
        ("scheduler", "sortie_engine.control.queue.work", "find_due"),
        ("reload", "sortie_engine.workflow.reload:Reloader", "poll"),
    ],
)
def test_a_task_that_dies_is_logged_restarted_and_shown(
    sortie, github, tmp_path, task, owner, function
):
    (tmp_path / "sitecustomize.py").write_text(_SABOTAGE.format(owner=owner, function=function))
    sortie.env["PYTHONPATH"] = str(tmp_path)
    sortie.configure(github, polling={"interval_ms": 1000})
    http = sortie.start().http

    (sortie.out / "bug").touch()
    crash = sortie.wait_log("background task crashed, restarting it", task=task)
    assert "RuntimeError: a bug" in crash["traceback"]
    ready = http.get("/readyz")
    assert ready.status_code == 503
    assert ready.json()["failing_tasks"] == [task]

    (sortie.out / "bug").unlink()
    sortie.reconfigure()
    until(lambda: http.get("/readyz").status_code == 200, timeout=60)
    assert http.get("/readyz").json()["task_restarts"][task] >= 1
    number = github.open_issue(labels=["ready"])
    until(lambda: github.labels(number) == {"review"})
    assert all(record["task"] == task for record in sortie.logs() if "traceback" in record)
    sortie.log_file.write_text("")  # The fixture fails a test whose log has a traceback.


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("task", "owner", "function"),
    [
        ("ssh_review", "persistent_connections:PersistentConnections", "_review"),
        ("ssh_connection", "connection:HostConnection", "ask"),
        ("ssh_listener", "connection:HostConnection", "_deliver"),
    ],
)
def test_a_task_of_the_ssh_launcher_that_dies_is_logged_restarted_and_shown(
    sortie, github, fleet, tmp_path, task, owner, function
):
    sabotage = _SABOTAGE.format(owner=f"sortie_engine.launchers.ssh.{owner}", function=function)
    (tmp_path / "sitecustomize.py").write_text(sabotage.replace('"SORTIE_OUT"', '"BUG_FOLDER"'))
    sortie.env |= {"PYTHONPATH": str(tmp_path), "BUG_FOLDER": str(tmp_path)}
    fleet.add("one")
    fleet.serve(worker={"lease_ms": 40_000})  # A short lease makes the pings frequent.
    http = sortie.instance.http
    until(lambda: any(record["msg"] == "host connected" for record in sortie.logs()), SLOW)

    (tmp_path / "bug").touch()
    crash = sortie.wait_log("background task crashed, restarting it", task=task)
    assert "RuntimeError: a bug" in crash["traceback"]
    ready = http.get("/readyz")
    assert ready.status_code == 503
    assert ready.json()["failing_tasks"] == [task]

    (tmp_path / "bug").unlink()
    until(lambda: http.get("/readyz").status_code == 200, timeout=60)
    assert http.get("/readyz").json()["task_restarts"][task] >= 1
    fleet.handed_off(github.open_issue(labels=["ready"]))
    assert all("a bug" in record["traceback"] for record in sortie.logs() if "traceback" in record)
    sortie.log_file.write_text("")  # The fixture fails a test whose log has a traceback.
