"""A repository, a person with a clone of it, and a service whose mock agent works on it."""

import subprocess

from tests.support.repos import Clone
from tests.support.scripts import KEEP_PROMPT
from tests.support.waiting import until
from tests.support.workflows import merged

DONE = "echo needs-human-review > .sortie/status"
ASK = "printf 'blocked\\nWhich colour?\\n' > .sortie/status"
OBSTACLE = "Your work could not be published"


def in_turns(*scripts):
    """A script that does the next of these in each turn of an issue, and nothing after the last."""
    counter = '"$SORTIE_OUT/turns-$SORTIE_ISSUE_ID"'
    cases = "".join(f"{n}) {script or ':'}\n;;\n" for n, script in enumerate(scripts, 1))
    return f"{KEEP_PROMPT}echo >> {counter}\ncase $(wc -l < {counter}) in\n{cases}esac\n"


class Shop:
    def __init__(self, sortie, site, folder):
        self.sortie, self.site, self.folder = sortie, site, folder
        self.origin = self.new_repository("origin")
        self.person = Clone(folder / "person", self.origin, sortie.env)
        self.person.push("trunk", "a", "one")

    def new_repository(self, name):
        subprocess.run(
            ["git", "init", "-q", "--bare", "-b", "trunk", self.folder / name], check=True
        )
        return self.folder / name

    def serve(self, *turns, **settings):
        """Opens an issue, and returns its number."""
        defaults = {
            "workspace": {"repo": str(self.origin)},
            "mock": {"script": in_turns(*turns)},
            "agent": {"max_retry_backoff_ms": 50},
        }
        self.sortie.serve(self.site, **merged(defaults, settings))
        return self.open()

    def open(self):
        return self.site.open_issue(labels=["ready"])

    def again(self, number):
        self.site.label(number, "ready")
        self.site.unlabel(number, "review")

    def on_push(self, script):
        (hook := self.origin / "hooks/pre-receive").write_text(f"#!/bin/sh\n{script}\n")
        hook.chmod(0o700)
        return hook

    def handed_off(self, number, runs=1):
        self.sortie.wait_log("worker exiting", count=runs, issue_id=number)
        until(lambda: self.site.labels(number) == {"review"})

    def parked(self, number):
        until(lambda: "needs-human" in self.site.labels(number))
        return next(row for row in self.sortie.state()["parked"] if row["issue_id"] == number)

    def told_on_the_ticket(self, number, text):
        return until(lambda: text in "".join(self.site.comments(number)))

    def prompts(self):
        return self.sortie.output("prompts")

    def turns(self, number):
        path = self.sortie.out / f"turns-{number}"
        return path.read_text().count("\n") if path.exists() else 0

    def all_on_the_remote(self):
        """The content of every object, reachable or not."""
        argv = ["git", "cat-file", "--batch-all-objects", "--batch"]
        return subprocess.check_output(argv, cwd=self.origin).decode(errors="replace")
