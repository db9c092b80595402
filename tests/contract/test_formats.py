"""What an earlier Sortie stored opens whole. The fixtures are a simulated service's, mid-work."""

import base64
import json
import shutil
import sqlite3
from contextlib import closing
from functools import reduce
from operator import getitem

import pytest

from sortie_engine import assembly
from sortie_engine.control.commit import apply
from sortie_engine.control.ports.store import Key, Put, StoreError, scan_all
from sortie_engine.control.storage.due import Mark
from sortie_engine.control.storage.rows import Receipt, SweepState
from sortie_engine.core.dispatch.model import QueueEntry
from sortie_engine.core.events import Reread
from sortie_engine.core.issue import Issue
from sortie_engine.core.record import Maintenance
from sortie_engine.core.runs.model import Lease, RunSummary
from sortie_engine.core.stored import read_record
from sortie_engine.operations.catalog import OPERATIONS
from sortie_engine.protocol import decode, encode
from tests.support import emulators
from tests.support.parts import ROOT
from tests.support.workflows import workflow

FIXTURES = ROOT / "tests/data/stores"
SHAPES = {
    **dict.fromkeys(("history", "runs", "last-runs"), RunSummary),
    "briefs": Issue,
    "deliveries": Receipt,
    "marks": Mark,
    "meta": SweepState,
    "slots": QueueEntry,
}


@pytest.fixture(params=["sqlite", "dynamodb"])
def stored(request, tmp_path, monkeypatch):
    """A workflow whose store holds the fixture."""
    if request.param == "sqlite":
        shutil.copy(FIXTURES / "format-1.sqlite", tmp_path / ".sortie.db")
        return workflow(tmp_path)
    port = request.getfixturevalue("ministack")
    emulators.point_sdk_at(f"http://127.0.0.1:{port}", monkeypatch)
    flow = workflow(tmp_path, store={"kind": "dynamodb", "table": tmp_path.name})
    assembly.open_store(flow)
    dynamodb = emulators.sdk("dynamodb", port)
    for row in map(json.loads, (FIXTURES / "format-1.dynamodb.jsonl").read_text().splitlines()):
        if packed := row["Item"].get("packed"):
            packed["B"] = base64.b64decode(packed["B"])
        dynamodb.put_item(TableName=tmp_path.name, **row)
    return flow


def is_within(old, new):
    """A later release may add fields, but must keep each stored one."""
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


# Where each field of a format 1 record, and of its run, now is.
PLACES = {
    **{name: name for name in "workflow issue_id phase wake_at status_comment".split()},
    **{n: f"sync.{n}" for n in "ticket blockers epoch read_at rereads expected own_writes".split()},
    **{name: f"trust.{name}" for name in "approval last_gesture commanded unattended".split()},
    **{name: f"comments.{name}" for name in ("commands_from", "commands_done")},
    **{name: f"plan.{name}" for name in ("retry", "hop", "release")},
    **{name: f"history.{name}" for name in ("last_run", "sessions_begun", "absences")},
    **{name: f"workspace.{name}" for name in "host repo baseline pushed summaries".split()},
    "workspace": "workspace.path",
    "comments_seen": "comments.fingerprint",
    "given": "comments.delivered",
    "totals": "budget.totals",
    "budget_announced": "budget.announced",
    "pull_request": "pull.request",
    "watch": "pull.watch",
    "feedback": "pull.feedback",
    "outbox": "outbox.effects",
    "effects_made": "outbox.made",
    "faults": "outbox.faults",
}
RUN_PLACES = {
    **{n: n for n in "id route started_at session chain_id evidence_policy feed_is_on".split()},
    **{name: name for name in "states agent_failures model repo spend stop".split()},
    **{name: f"cause.{name}" for name in ("attempt", "trigger", "release")},
    **{
        n: f"steps.{n}" for n in "doing turn last_prompt_at signal statement review failure".split()
    },
    **{n: f"inbox.{n}" for n in "offered unheard steering steers unsteerable_step".split()},
    **{n: f"activity.{n}" for n in "progress_seq event_seq last_event last_event_at tool".split()},
    **{name: f"tool_use.{name}" for name in ("tracker_writes", "moved_to")},
    "step": "steps.number",
    "notices": "tool_use.notifications",
}


def assert_all_kept(old, new, places):
    for name, value in old.items():
        assert is_within(value, reduce(getitem, places[name].split("."), new)), name


def assert_record_upgrades(text):
    old, new = json.loads(text), json.loads(encode(upgraded := read_record(text)))
    assert old.pop("format") == 1
    if run := old["phase"].pop("run", None):
        assert_all_kept(run, new["phase"]["run"], RUN_PLACES)
    assert_all_kept(old, new, PLACES)
    assert read_record(json.dumps(new)) == upgraded


def stored_rows():
    uri = f"{(FIXTURES / 'format-1.sqlite').as_uri()}?immutable=1"
    with closing(sqlite3.connect(uri, uri=True)) as file:
        return file.execute("SELECT partition, name, body, total FROM items").fetchall()


def stored_record(kind):
    records = (json.loads(body) for table, _, body, _ in stored_rows() if table.endswith("/issues"))
    return next(record for record in records if record["phase"]["kind"] == kind)


def test_each_field_of_a_format_1_record_reaches_its_own_place():
    """The fixture leaves many fields at their defaults, where a lost one would not show."""
    old = stored_record("running")
    for fields in (old, old["phase"]["run"]):
        for number, (name, value) in enumerate(fields.items(), 1000):
            if name in ("format", "doing", "signal", "trigger", "evidence_policy"):
                continue
            if type(value) is int or (type(value) is str and name != "budget_announced"):
                fields[name] = type(value)(number)
    old |= {"budget_announced": "token_budget", "faults": {"pull": "refused"}, "blockers": ["9"]}
    old |= {"given": {"7": ["abc", 2]}, "commands_done": ["8"], "summaries": ["Done."]}
    old["phase"]["run"] |= {"offered": {"7": "abc"}, "unheard": ["7"], "signal": "blocked"}
    assert_record_upgrades(json.dumps(old))


@pytest.mark.parametrize(
    ("kind", "ending", "is_read_only"),
    [("ci_failure", "handoff", False), ("label_review", "pull_comment", True)],
)
def test_a_live_run_for_a_pull_request_gets_its_cause(kind, ending, is_read_only):
    old = stored_record("running") | {"feedback": [{"kind": kind, "keys": ["a"], "subject": {}}]}
    cause = read_record(json.dumps(old)).run.cause
    assert cause.calls_back
    assert cause.ending == ending
    assert cause.is_read_only is is_read_only


def test_a_runner_without_an_agent_is_still_known():
    old = stored_record("parked") | {
        "phase": {"kind": "chore", "task": "clean", "lease": {"id": "a"}}
    }
    assert read_record(json.dumps(old)).phase == Maintenance(Lease("a"), "clean")


def test_a_live_run_on_a_host_stays_with_the_ssh_launcher():
    old = stored_record("running")
    assert read_record(json.dumps(old)).lease.launcher == ""
    old["phase"]["lease"]["host"] = "builder"
    assert read_record(json.dumps(old)).lease.launcher == "ssh"


async def test_the_store_is_marked_as_format_2_by_the_first_change_and_not_by_a_look(stored):
    marker = Key("/deployment", "format")
    async with assembly.visit(stored) as context:
        await OPERATIONS["overview"].call([context], OPERATIONS["overview"].query())
        assert await context.runtime.store.get(marker) is None
        await apply(context, stored_record("parked")["issue_id"], Reread())
        assert (await context.runtime.store.get(marker)).body == "2"


async def test_format_1_opens_whole(stored):
    rows = stored_rows()
    async with assembly.visit(stored) as context:
        partitions = {p: await scan_all(context.runtime.store, p) for p, *_ in rows}
        found = [(p, i.name, i.body, i.total) for p, items in partitions.items() for i in items]
        assert sorted(found) == sorted(rows)
        for partition, _, body, _ in rows:
            if partition.endswith("/issues"):
                assert_record_upgrades(body)
            elif body and (shape := SHAPES.get(partition.split("/")[1])):
                assert is_within(json.loads(body), json.loads(encode(decode(shape, body))))
        state, runs = [
            await OPERATIONS[name].call([context], OPERATIONS[name].query())
            for name in ("overview", "runs")
        ]
    assert state["counts"]["running"] == 1
    assert state["counts"]["parked"] == 1
    assert len(runs["runs"]) == 11


async def test_a_newer_format_is_refused_untouched(stored):
    store = assembly.open_store(stored)
    await store.write([Put(Key("/deployment", "format"), "3")])
    with pytest.raises(StoreError, match="newer Sortie"):
        async with assembly.visit(stored):
            pass
    assert [item.name for item in await scan_all(store, "/deployment")] == ["format"]
    await store.close()
