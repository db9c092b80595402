"""A JSON file of issues, for trying workflows out."""

import os
from collections.abc import Iterator, Mapping

from sortie_engine.control.ports.tracker import (
    Delivery,
    Identity,
    Tracker,
    TrackerContext,
    TrackerKind,
)
from sortie_engine.diagnostics import Diagnostic, bad_value
from sortie_engine.trackers import signatures
from sortie_engine.workflow.schema import Config

ID_MAX_CHARS = 200


class FileKind(TrackerKind):
    def check(self, config: Config, environ: Mapping[str, str]) -> Iterator[Diagnostic]:
        path = config.block("file").get("path")
        if not path or not isinstance(path, str):
            yield bad_value(
                "name the issues file, as in file: {path: issues.json}.", "file", "path"
            )

    def identity(self, config: Config) -> Identity:
        return Identity({"path": os.path.realpath(config.block("file")["path"])})

    def open(self, context: TrackerContext) -> Tracker:
        from sortie_engine.trackers.file.client import FileTracker

        return FileTracker(context)

    def is_authentic(self, headers: Mapping[str, str], body: bytes, secret: str) -> bool:
        signature = headers.get("x-sortie-signature", "")
        return signatures.is_signed(signature, body, secret, prefix="sha256=")

    def parse(self, headers: Mapping[str, str], body: bytes, config: Config) -> Delivery:
        listed = signatures.json_object(body).get("issue_ids")
        items = listed if isinstance(listed, list) else []
        ids = (str(item).strip() for item in items if type(item) in (str, int))
        return Delivery("", "changed", "", tuple(i for i in ids if 0 < len(i) <= ID_MAX_CHARS))


KIND = FileKind()
