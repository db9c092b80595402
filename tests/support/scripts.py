"""What the mock agent and the stand-in for Claude Code do in the tests."""

import sys
from pathlib import Path

NOTE_START = 'echo "$SORTIE_ATTEMPT" >> "$SORTIE_OUT/started-$SORTIE_ISSUE_ID"\n'
KEEP_PROMPT = 'cat "$SORTIE_PROMPT_FILE" >> "$SORTIE_OUT/prompts"\n'
AWAIT_GATE = (
    'echo "$(readlink /proc/self/ns/pid) $$" > "$SORTIE_OUT/pid"; '
    'until [ -e "$SORTIE_OUT/gate" ]; do sleep 0.05; done\n'
)
GATED = {"script": NOTE_START + AWAIT_GATE}


def open_gate(sortie):
    (sortie.out / "gate").touch()


def fake_claude(scene, **agent):
    script = Path(__file__).parents[1] / "fakes/claude.py"
    return {"kind": "claude-code", "command": [sys.executable, str(script), scene], **agent}
