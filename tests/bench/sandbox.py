"""What the sandbox adds to a start, and how long a large push takes."""

import time

from tests.bench.rig import noted, rig, summary
from tests.support.shop import Shop
from tests.support.waiting import until

SAMPLES = 30
_WORK = {
    "one file": "date > file",
    "2,000 files": "for n in $(seq 2000); do head -c 3000 /dev/urandom | base64 > $n; done",
    "a file of 100 MB": "head -c 100000000 /dev/urandom > large",
}


def start(folder):
    for is_enabled in (True, False):
        with rig(folder) as (sortie, github, agent):
            sortie.serve(github, agent=agent, sandbox={"enabled": is_enabled})
            time.sleep(1)
            waits = []
            for _ in range(SAMPLES):
                number, began = github.open_issue(), time.time()
                github.label(number, "ready")
                waits.append(noted(sortie, "started", number) - began)
                until(lambda number=number: github.labels(number) == {"review"})
            yield f"Label to agent started, sandbox {'on' if is_enabled else 'off'}", summary(waits)


def publish(folder):
    for name, work in _WORK.items():
        with rig(folder) as (sortie, github, _):
            shop, waits = Shop(sortie, github, sortie.out), []
            shop.on_push('read _ _ ref; date +%s.%N > "../pushed-${ref##*/}"')
            number = shop.serve(f'{work}; date +%s.%N > "$SORTIE_OUT/done-$SORTIE_ISSUE_ID"')
            for _ in range(3):
                waits.append(noted(sortie, "pushed", number) - noted(sortie, "done", number))
                shop.handed_off(number)
                number = shop.open()
            shop.handed_off(number)
            yield f"Agent done to push received, {name}", summary(waits)
