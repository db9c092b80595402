"""A service that runs GitHub's issues on SSH hosts, and what tests do with it."""

import json

from tests.support.hosts import Fleet
from tests.support.waiting import until
from tests.support.workflows import merged

SLOW = 150  # Enough to install Sortie on a host.


class ServedFleet(Fleet):
    def __init__(self, sortie, github, cache):
        super().__init__(sortie, cache)
        self._github = github

    def settings(self, **settings):
        """They list every host that has been added."""
        defaults = {
            "workspace": {"root": "/srv/sortie/workspaces"},
            "worker": {"ssh_hosts": [host.name for host in self.hosts]},
            "agent": {"max_retry_backoff_ms": 100},
        }
        return merged(defaults, settings)

    def as_on_lambda(self):
        (self.ssh_folder / "config").unlink()
        logins = [host.login for host in self.hosts]
        return merged(self.key_and_url(), {"worker": {"ssh_hosts": logins}})

    def serve(self, *prompt, **settings):
        self.sortie.serve(self._github, *prompt, **self.settings(**settings))

    def start_gated(self, **issue):
        """Opens an issue, and returns its number once a script waits for the gate."""
        number = self._github.open_issue(labels=["ready"], **issue)
        until((self.sortie.out / "pid").exists, SLOW)
        return number

    def handed_off(self, *numbers):
        until(lambda: all(self._github.labels(n) == {"review"} for n in numbers), SLOW)

    def attention(self):
        return json.dumps(until(lambda: self.sortie.state()["attention"], SLOW))

    def set_aside(self):
        """Why each host that is set aside is so, by its name."""
        items = [item for item in self.sortie.state()["attention"] if item["kind"] == "host_fault"]
        return {item["reason_text"].split()[0]: item["why_text"] for item in items}

    def crashes(self):
        logs = self.folder.glob("*/home/.local/state/sortie/*/crashes.log")
        return "".join(log.read_text() for log in logs)
