"""Leads a browser through creating the team's GitHub App, from a page on loopback."""

import asyncio
import hmac
import json
import secrets
import sys
import time
import webbrowser
from html import escape
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import parse_qsl, urlsplit

import click

from sortie_engine.cli.init import env_file
from sortie_engine.cli.init.plan import APP_VARIABLES
from sortie_engine.control.ports.tracker import TrackerError
from sortie_engine.trackers.github.manifest import CreatedApp, Registration

_WAIT_S = 3600  # GitHub allows an hour for the whole exchange.


def create(registration: Registration, secrets_file: Path) -> CreatedApp:
    """Waits until the App is made, and adds its secrets to the file."""
    with _Server(registration, secrets_file) as server:
        link = f"{server.url}/?state={server.state}"
        click.echo(f"To create the App, open this in a browser on this machine:\n  {link}")
        if sys.stdin.isatty():  # Some browsers return only when they are closed.
            Thread(target=webbrowser.open, args=(link,), daemon=True).start()
        deadline = time.monotonic() + _WAIT_S
        while not server.app and time.monotonic() < deadline:
            server.handle_request()
    if not server.app:
        raise click.ClickException("No App was created within an hour. Run `sortie init` again.")
    return server.app


class _Server(HTTPServer):
    timeout = 1

    def __init__(self, registration: Registration, secrets_file: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.registration, self.secrets_file = registration, secrets_file
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.state = secrets.token_urlsafe(24)
        self.app: CreatedApp | None = None

    def form(self) -> str:
        wanted = self.registration
        manifest = wanted.manifest(f"{self.url}/created")
        rights = "".join(
            f"<li>{name}: {level}" for name, level in manifest["default_permissions"].items()
        )
        choices = {True: f"{wanted.owner} is an organization", False: f"I am {wanted.owner}"}
        buttons = " ".join(
            f'<button formaction="{escape(wanted.form_url(self.state, is_organization=is_one))}">'
            f"{escape(words)}</button>"
            for is_one, words in choices.items()
        )
        return (
            f"<h1>Create a GitHub App for {escape(wanted.project)}</h1>"
            f"<p>It will be yours alone, with these rights:<ul>{rights}</ul>"
            f'<form method="post"><input type="hidden" name="manifest" '
            f'value="{escape(json.dumps(manifest))}">{buttons}</form>'
        )

    def finish(self, code: str) -> CreatedApp:
        """Raises TrackerError and OSError."""
        app = asyncio.run(self.registration.convert(code))
        values = app.id, app.private_key, app.webhook_secret or secrets.token_hex(24)
        env_file.add(self.secrets_file, dict(zip(APP_VARIABLES.values(), values, strict=True)))
        self.app = app
        return app


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 2  # Browsers open connections ahead of need, and one of those must not block.

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        # Any page or user on this machine can call here, and could plant an App of their own.
        if not hmac.compare_digest(query.get("state", "").encode(), self.server.state.encode()):
            self._answer(403, "Use the link that <code>sortie init</code> printed.")
        elif url.path != "/created" or "code" not in query:
            self._answer(200, self.server.form())
        else:
            self._finish(query["code"])

    def _finish(self, code: str) -> None:
        try:
            self._answer(303, "The App is created.", self.server.finish(code).install_url)
        except (TrackerError, OSError) as fault:
            text = (
                f"The App's key could not be saved: {getattr(fault, 'message', fault)}. Reload the "
                "page. If that fails too, delete the App on GitHub and open the first link again."
            )
            click.echo(text, err=True)
            self._answer(502, escape(text))

    def _answer(self, status: int, body: str, location: str = "") -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Cache-Control", "no-store")
        if location:
            self.send_header("Location", location)
        self.end_headers()
        self.wfile.write(f"<!doctype html><title>Sortie</title>{body}".encode())

    def log_message(self, *_: object, **__: object) -> None:
        """The addresses hold the code, which is as good as the key."""
