"""Runs a reaction's triage script."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from sortie_engine.runner.hooks import Hooks

_RESULT_MAX_BYTES = 64 * 1024


async def triage(subject: dict[str, Any], hooks: Hooks, workspace: Path) -> str:
    """Runs the script on the subject. Returns its disposition, or nothing after any fault."""
    with tempfile.TemporaryDirectory(prefix="sortie-triage-") as folder:
        given, result = Path(folder, "input.json"), Path(folder, "result.json")
        given.write_text(json.dumps(subject | {"workspace": str(workspace)}))
        failed = await hooks.run(
            "triage",
            SORTIE_REACTION_KIND=subject["reaction_kind"],
            SORTIE_REACTION_INPUT=str(given),
            SORTIE_REACTION_RESULT=str(result),
        )
        unusable = OSError, ValueError, LookupError, TypeError, RecursionError
        with suppress(*unusable), result.open("rb") as file:
            said = json.loads(file.read(_RESULT_MAX_BYTES))
            return "" if failed else str(said["disposition"])[:50]
    return ""
