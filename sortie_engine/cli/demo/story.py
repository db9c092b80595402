"""Plays the people in the demo, and puts the service's log into plain words."""

import hmac
import json
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import httpx

_TICKETS = {
    "DEMO-1": ("Fix the greeting", 'greet.py prints "wrold". It should print "Hello, world".'),
    "DEMO-2": ("Make it better", ""),
}
_ANSWER = 'greet.py should also print "Goodbye" on a second line.'
_WORDS = {
    "issue dispatched": 'stage "{rule_name}" starts with the agent {agent_kind}',
    "tool call completed": "the agent used {tool}",
    "stage hop made": 'stage "{source_rule}" passed; labelled {target_label}',
    "issue parked": "parked with the label {label}",
    "issue unparked": "released",
    "handoff transition succeeded, releasing claim": 'moved to "{target_state}"',
    "workspace removed": "its workspace is removed",
}


class Story:
    """Opens the demo's tickets, answers the agent's question, and narrates what happens."""

    def __init__(self, folder: Path, url: str, secret: str) -> None:
        self._folder, self._secret = folder, secret
        self._client = httpx.Client(base_url=url, trust_env=False)
        self._file, self._began = folder / "issues.json", time.monotonic()
        self._issues: dict[str, dict[str, str]] = {}
        self._unfinished = set(_TICKETS)
        self.has_failed = False
        self._file.write_text("[]")

    def _say(self, who: str, text: str, colour: str | None = None) -> None:
        elapsed = click.style(f"{time.monotonic() - self._began:6.2f}s", dim=True)
        click.echo(
            f"{elapsed}  {click.style(f'{who:7}', bold=True)} {click.style(text, fg=colour)}"
        )

    def follow(self, record: dict[str, str]) -> bool:
        """Takes one log record. Returns whether the story is over."""
        message, issue = record["msg"], record.get("issue_identifier", "")
        if message == "sortie started":
            self._open_tickets(record["webhook"])
        elif message in _WORDS:
            colour = {"issue parked": "yellow"}.get(
                message, "green" if "handoff" in message else None
            )
            self._say(issue, _WORDS[message].format_map(defaultdict(str, record)), colour)
        elif record["level"] in ("WARN", "ERROR") and message != "workflow warning":
            self._say(issue, f"{message}: {record.get('text') or record.get('error', '')}", "red")
            self.has_failed |= record["level"] == "ERROR" or message == "agent held"
        if message == "issue parked" and issue in self._unfinished:
            self._answer(issue)
        elif message.startswith("handoff transition") and issue in self._unfinished:
            self._unfinished.remove(issue)
            if not self._unfinished:
                click.echo("\nBoth tickets are ready for review.")
        return self.has_failed or not self._unfinished

    def _open_tickets(self, webhook: str) -> None:
        click.echo(f"Sortie is running in {self._folder}, and takes webhooks at {webhook}\n")
        self._began = time.monotonic()
        for name, (title, description) in _TICKETS.items():
            self._issues[name] = {"id": name, "identifier": name, "state": "To Do", "title": title}
            self._edit(name, description, f'a person opens "{title}"')

    def _answer(self, name: str) -> None:
        token = (self._folder / ".sortie.db.token").read_text()
        state = self._client.get(
            "/api/v1/state", headers={"Authorization": f"Bearer {token}"}
        ).json()
        for row in (row for row in state["parked"] if row["issue_id"] == name):
            for question in row["statement"].splitlines():
                self._say(name, f"the agent asks: {question}", "yellow")
        if self._issues[name]["description"] == _ANSWER:
            self.has_failed = True
        else:
            threading.Timer(1, self._edit, (name, _ANSWER, f"a person answers: {_ANSWER}")).start()

    def _edit(self, name: str, description: str, told: str) -> None:
        self._issues[name]["description"] = description
        draft = self._file.with_suffix(".new")
        draft.write_text(json.dumps(list(self._issues.values()), indent=2))
        draft.replace(self._file)
        self._say(name, f"{told} (signed webhook)", "cyan")
        self._deliver([name])

    def _deliver(self, issue_ids: list[Any]) -> None:
        body = json.dumps({"issue_ids": issue_ids}).encode()
        signature = "sha256=" + hmac.digest(self._secret.encode(), body, "sha256").hex()
        self._client.post("/webhooks/file", content=body, headers={"X-Sortie-Signature": signature})

    def announce_edits(self) -> None:
        """Sends a webhook whenever the user edits the issues file, as a tracker would."""
        click.echo(
            f'Now you: add a ticket to {self._file}, or set one to "Done". Ctrl-C ends the demo.\n'
        )
        seen = self._file.read_bytes()
        while True:
            time.sleep(0.2)
            with suppress(OSError, ValueError, LookupError, TypeError, httpx.HTTPError):
                if (text := self._file.read_bytes()) != seen:
                    seen = text
                    self._deliver([issue["id"] for issue in json.loads(text)])
