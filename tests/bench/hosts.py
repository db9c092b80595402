"""What an SSH host adds to the wait."""

import time

from tests.bench.latency import SAMPLES
from tests.bench.rig import noted, rig, summary
from tests.support.hosts import Fleet
from tests.support.waiting import until
from tests.support.workflows import merged


def dispatch(folder):
    for place in ("this machine", "a prepared SSH host", "an SSH host, connecting each time"):
        with rig(folder, 1000) as (sortie, github, agent):
            if place == "this machine":
                sortie.serve(github, agent=agent)
                waits = _waits(sortie, github)
            else:
                with Fleet(sortie, folder / "host-cache") as fleet:
                    _serve(fleet, github, connects_each_time="each time" in place)
                    waits = _waits(sortie, github)
            yield f"Label to agent started on {place}", summary(waits)


def _serve(fleet, github, connects_each_time):
    sortie, host = fleet.sortie, fleet.add("bench")
    (sortie.folder / "agent").rename(host.home / "agent").chmod(0o755)
    settings = {
        "agent": {"kind": "claude-code", "command": "/mnt/home/agent"},
        "worker": {"ssh_hosts": [host.name]},
        "workspace": {"root": "work"},
    }
    sortie.serve(github, **merged(settings, fleet.key_and_url() if connects_each_time else {}))


def _waits(sortie, github):
    waits = []
    for n in range(1 + SAMPLES):
        github.roles[f"author{n}"] = "write"
        number = github.open_issue(by=f"author{n}")
        time.sleep(0.5)
        began = time.time()
        github.label(number, "ready")
        waits.append(noted(sortie, "started", number) - began)
        until(lambda number=number: github.labels(number) == {"review"})
    return waits[1:]  # The first prepares the host.
