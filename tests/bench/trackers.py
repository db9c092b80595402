"""The same figures for each tracker, and for real Gitea whose time the wait is."""

import sqlite3
import time
from contextlib import closing, contextmanager
from functools import partial

from tests.bench.far_gitea import far_gitea, floor
from tests.bench.rig import ROUND_TRIP_S, noted, stand_in_agent, summary
from tests.fakes.github import FakeGitHub
from tests.fakes.gitlab import FakeGitLab
from tests.fakes.jira import FakeJiraCloud, FakeJiraDataCenter
from tests.fakes.linear import FakeLinear
from tests.support.gitea import PROMPT_WEBHOOKS
from tests.support.service import Sortie
from tests.support.waiting import until

SAMPLES, SWEEPS = 20, 4
_SWEEPS_AN_HOUR = 12
# Each fake, and what makes `open_issue` date an issue well before any sweep.
FAKES = {
    "GitHub": (FakeGitHub, {"updated_at": "2026-01-01T00:00:00Z"}),
    "GitLab": (FakeGitLab, {"updated_at": "2026-01-01T00:00:00.000Z"}),
    "Jira Cloud": (FakeJiraCloud, {}),
    "Jira Data Center": (FakeJiraDataCenter, {}),
    "Linear": (FakeLinear, {}),
}


def trackers(folder):
    for name, (fake, long_ago) in FAKES.items():
        filled = partial(_filled, fake, long_ago)
        with filled(1000) as site, _service(folder) as sortie:
            yield from _dispatch(name, sortie, site)
        yield from _idle(folder, filled, (1000, 10_000))
    yield from gitea(folder)


def gitea(folder):
    for name, settings in (("Gitea", ""), ("Gitea with a prompt queue", PROMPT_WEBHOOKS)):
        with far_gitea(ROUND_TRIP_S, 1000, settings) as site, _service(folder) as sortie:
            labelled, started = yield from _dispatch(name, sortie, site)
            heard = _first_deliveries(sortie)
            yield "  Gitea's part: label to delivery", _between(labelled, heard)
            yield "  Sortie's part: delivery to agent started", _between(heard, started)
            yield "  its floor: one read of an issue", floor(site)
    # Its full sweep lists every open issue, and must end before the next sweep is due.
    yield from _idle(folder, partial(far_gitea, ROUND_TRIP_S), (100, 1000), interval_ms=6000)


@contextmanager
def _filled(fake, long_ago, open_issues):
    with fake(ROUND_TRIP_S) as site:
        for _ in range(open_issues):
            site.open_issue(body="x" * 600, labels=["review"], **long_ago)
        yield site


def _service(folder):
    return Sortie(folder / f"rig-{time.time_ns()}")


def _between(earlier, later):
    return summary(later[number] - at for number, at in earlier.items())


def _dispatch(name, sortie, site):
    """Returns when each issue was labelled, and when its agent started."""
    numbers = [site.open_issue() for _ in range(SAMPLES)]
    sortie.serve(site, agent=stand_in_agent(sortie))
    time.sleep(1)
    labelled, started, before = {}, {}, len(site.exchanges)
    for number in numbers:
        labelled[number] = time.time()
        site.label(number, "ready")
        started[number] = noted(sortie, "started", number)
        until(lambda number=number: site.labels(number) == {"review"} and sortie.is_at_rest())
    time.sleep(1)
    yield f"{name}: label to agent started", _between(labelled, started)
    yield "  requests a run", f"{(len(site.exchanges) - before) / SAMPLES:.1f}"
    return labelled, started


def _first_deliveries(sortie):
    """From the store, since the API gives whole seconds."""
    query = """SELECT body ->> '$.issue_ids[0]', min(body ->> 'at') / 1000.0 FROM items
        WHERE partition LIKE '%deliveries' GROUP BY 1"""
    with closing(sqlite3.connect(sortie.folder / ".sortie.db")) as store:
        return dict(store.execute(query))


def _idle(folder, filled, counts, interval_ms=1500):
    for count in counts:
        with filled(count) as site, _service(folder) as sortie:
            sortie.configure(site, polling={"interval_ms": interval_ms})
            sortie.start("--log-level", "debug")
            first, settled, last = (_requests_after(n, sortie, site) for n in (1, 2, 2 + SWEEPS))
        each = (last - settled) / SWEEPS
        hourly = first + _SWEEPS_AN_HOUR * each  # Once an hour, a sweep is a full one.
        figure = f"{each:.1f} a sweep, at most {hourly:.0f} an hour"
        yield f"  requests while idle, {count:,} open issues", figure


def _requests_after(sweeps, sortie, site):
    sortie.wait_log("tick completed", count=sweeps, timeout=60)
    return len(site.exchanges)
