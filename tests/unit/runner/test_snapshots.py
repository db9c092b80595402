import tempfile

import pytest

from sortie_engine.protocol import encode
from sortie_engine.runner.failure import RunFailed
from sortie_engine.runner.workspace import archive, snapshots
from sortie_engine.task_protocol import Transfer


class Service:
    def __init__(self):
        self.calls = []

    async def call(self, name, message):
        self.calls.append(name)
        return encode(Transfer("the link"))


@pytest.mark.parametrize("tops", [("workspace", "sessions"), ("workspace",), ("sessions",)])
async def test_a_snapshot_that_is_partial_or_links_its_sessions_is_discarded(
    tmp_path, monkeypatch, tops
):
    (source := tmp_path / "source").mkdir()
    (source / "codex").symlink_to(tmp_path)

    def download(url, file):
        archive.pack(file, dict.fromkeys(tops, source), lambda name: False, 10**6)

    monkeypatch.setattr(snapshots, "_download", download)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(RunFailed, match="starts afresh"):
        await snapshots.Snapshots(service := Service()).restore(tmp_path / "restored")
    assert service.calls == ["restore", "discard"]
