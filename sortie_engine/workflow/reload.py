"""Follows a workflow's files and keeps the last version that loaded."""

from dataclasses import replace
from pathlib import Path

from sortie_engine.workflow.load import Loaded, Source, load
from sortie_engine.workflow.model import Workflow

_TRACKER_KEYS_NEEDING_RESTART = {"kind", "endpoint", "project"}


class Reloader:
    """Polls one workflow's files. A faulty edit is noted on the last good version as `fault`."""

    def __init__(self, source: Source, loaded: Loaded) -> None:
        self._source, self._files = source, loaded.files
        self._seen = self._changing = self._stamps()
        self.workflow = loaded.workflow  # None until the file has loaded once.

    def _stamps(self) -> list[tuple[int, int] | None]:
        return [_stamp(path) for path in self._files]

    def poll(self) -> Workflow | None:
        """The workflow now in force, if its files have changed since the last call."""
        stamps = self._stamps()
        # An editor may be halfway through saving, so wait until two polls agree.
        settled, self._changing = stamps == self._changing, stamps
        if stamps == self._seen or not settled:
            return None
        loaded = load(self._source)
        if loaded.files != self._files:
            self._files = loaded.files
            stamps = self._stamps()
        self._seen = stamps
        if self.workflow is None:
            self.workflow = loaded.workflow
        elif loaded.workflow is None:
            fault = next(f for f in loaded.diagnostics if f.severity == "error").message
            self.workflow = replace(self.workflow, fault=fault)
        elif _settings_needing_restart(loaded.workflow) != _settings_needing_restart(self.workflow):
            fault = "name, db_path or the tracker's kind, endpoint or project changed. Restart."
            self.workflow = replace(self.workflow, fault=fault)
        else:
            self.workflow = loaded.workflow
        return self.workflow


def _settings_needing_restart(workflow: Workflow) -> object:
    tracker = workflow.config.tracker.model_dump(include=_TRACKER_KEYS_NEEDING_RESTART)
    return workflow.name, workflow.db_path, tracker


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size
