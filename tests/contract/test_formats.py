"""What an earlier Sortie stored opens whole. The fixtures are a simulated service's, mid-work."""

import base64
import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from sortie_engine import assembly
from sortie_engine.control.ports.store import Key, Put, StoreError, scan_all
from sortie_engine.control.storage.due import Mark
from sortie_engine.control.storage.rows import Receipt, SweepState
from sortie_engine.core.issue import Issue
from sortie_engine.core.record import QueueEntry, Record, RunSummary
from sortie_engine.operations.catalog import OPERATIONS
from sortie_engine.protocol import decode, encode
from tests.support import emulators
from tests.support.parts import ROOT
from tests.support.workflows import workflow

FIXTURES = ROOT / "tests/data/stores"
SHAPES = {
    **dict.fromkeys(("history", "runs", "last-runs"), RunSummary),
    "issues": Record,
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


async def test_format_1_opens_whole(stored):
    uri = f"{(FIXTURES / 'format-1.sqlite').as_uri()}?immutable=1"
    with closing(sqlite3.connect(uri, uri=True)) as file:
        rows = file.execute("SELECT partition, name, body, total FROM items").fetchall()
    async with assembly.visit(stored) as context:
        partitions = {p: await scan_all(context.runtime.store, p) for p, *_ in rows}
        found = [(p, i.name, i.body, i.total) for p, items in partitions.items() for i in items]
        assert sorted(found) == sorted(rows)
        for partition, _, body, _ in rows:
            if body and (shape := SHAPES.get(partition.split("/")[1])):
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
    await store.write([Put(Key("/deployment", "format"), "2")])
    with pytest.raises(StoreError, match="newer Sortie"):
        async with assembly.visit(stored):
            pass
    assert [item.name for item in await scan_all(store, "/deployment")] == ["format"]
    await store.close()
