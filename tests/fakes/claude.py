"""A stand-in for Claude Code that can misbehave: `claude.py SCENE [claude's arguments]`."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

scene, out = sys.argv[1], Path(os.environ["SORTIE_OUT"])
stdout = sys.stdout.buffer


def say(message, end=b"\n"):
    stdout.write(json.dumps(message, ensure_ascii=False).encode() + end)
    stdout.flush()


def answer(number, text="working", tokens=300):
    usage = {"input_tokens": tokens, "output_tokens": 0}
    content = [{"type": "text", "text": text}]
    say(
        {
            "type": "assistant",
            "message": {"id": number, "model": "m", "usage": usage, "content": content},
        }
    )


def result(end=b"\n"):
    usage = {
        "m": {"inputTokens": 100, "cacheReadInputTokens": 40, "outputTokens": 20, "costUSD": 0.25}
    }
    say({"type": "result", "subtype": "success", "model_usage_since_last_result": usage}, end)


def leave(name, text):
    (out / f"{name}.part").write_text(text)
    (out / f"{name}.part").replace(out / name)


if scene == "talks_first":
    stdout.write(b"x" * 2**20 + b"\n")
    sys.stderr.write("x" * 2**20)
prompt = next(m["message"]["content"] for m in map(json.loads, sys.stdin.buffer) if "message" in m)
leave("prompt", prompt)
leave("argv", " ".join(sys.argv))
say({"type": "user", "isReplay": True})

if scene == "odd_output":
    answer(1, "x" * 10 * 2**20, tokens=140)
    stdout.write(b"not JSON\n[1]\n" + b'{"type":"assistant","message":{"content":7}}\n')
    split = json.dumps({"type": "system", "text": "é"}, ensure_ascii=False).encode() + b"\n"
    for part in (split[:-4], split[-4:]):
        stdout.write(part)
        stdout.flush()
        time.sleep(0.05)
    result(end=b"")
    sys.exit()
if scene.startswith("children"):
    children = [
        subprocess.Popen(["sleep", "600"]),
        subprocess.Popen(["sleep", "600"], start_new_session=True),
        subprocess.Popen(
            ["/bin/sleep", "600"],
            start_new_session=True,
            env={} if sys.platform == "linux" else None,
        ),
    ]
    namespace = Path("/proc/self/ns/pid").readlink()
    leave("pids", " ".join(map(str, (namespace, os.getpid(), *(c.pid for c in children)))))
    if scene == "children_and_hangs":
        time.sleep(600)
if scene == "spends":
    for step in range(1, 100):
        leave("steps", str(step))
        answer(step)
        while not (out / f"go{step}").exists():
            time.sleep(0.01)
if scene == "leaks":
    leave("seen", json.dumps(dict(os.environ)) + Path(".sortie/mcp.json").read_text())
    answer(1, f"my key is {os.environ['ANTHROPIC_API_KEY']}", tokens=140)
    Path(".sortie/status").write_text(f"blocked\nmy key is {os.environ['ANTHROPIC_API_KEY']}\n")
result()
