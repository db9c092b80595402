"""Neither a damaged row nor a bug in a background task stops the service in silence."""

import asyncio

import pytest

from sortie_engine.control.ports.store import Key, Put
from sortie_engine.stores.sqlite import SqliteStore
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
