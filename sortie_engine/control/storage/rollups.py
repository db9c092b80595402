"""Sums of finished runs. The sweep keeps them, so that statistics need not read every run."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby

from sortie_engine.control.ports.store import Conflict, Item
from sortie_engine.control.storage.rows import RollupSums
from sortie_engine.control.storage.table import stamp, time_in
from sortie_engine.control.storage.tables import Tables
from sortie_engine.core.times import DAY, MINUTE, Millis

DIMENSIONS = ("status", "agent", "rule", "template", "model", "trigger")
FIGURES = ("runs", "turns", "tokens", "micro_usd", "duration_ms")
_RUNS_A_ROLLUP = 1000
_SETTLED = 10 * MINUTE  # By then, no instance can still be committing a run of that time.
_BUCKET = 1.1  # Each bucket of durations is this much wider than the one before.


@dataclass(slots=True)
class Rollup:
    """The runs from `first` to `last` in the history, all of one day."""

    first: str
    last: str
    groups: dict[str, list[int]] = field(default_factory=dict)  # DIMENSIONS by line: FIGURES.
    durations: dict[str, int] = field(default_factory=dict)

    @property
    def day(self) -> Millis:
        return _day(self.first)


def _day(name: str) -> Millis:
    return time_in(name) // DAY * DAY


def bucket_ms(bucket: str) -> float:
    """The duration that a bucket of a rollup stands for."""
    return float(_BUCKET ** int(bucket))


def _summed(tables: Tables, items: Iterable[Item]) -> list[Rollup]:
    rollups = []
    for _, group in groupby(items, key=lambda item: _day(item.name)):
        of_the_day = list(group)
        rollup, durations = Rollup(of_the_day[0].name, of_the_day[-1].name), Counter[str]()
        for _, run, _ in tables.history.readable(of_the_day):
            took, route = max(run.ended_at - run.started_at, 1), run.route
            key = "\n".join(
                (run.status, route.agent, route.rule, route.template, run.model, run.trigger)
            )
            figures = 1, run.turns, run.spend.budget_tokens, run.spend.micro_usd, took
            sums = rollup.groups.get(key, [0] * len(FIGURES))
            rollup.groups[key] = [a + b for a, b in zip(sums, figures, strict=True)]
            durations[str(round(math.log(took, _BUCKET)))] += 1
        rollup.durations = dict(durations)
        rollups.append(rollup)
    return rollups


async def _runs_between(tables: Tables, after: str, before: str, limit: int = 2**62) -> list[Item]:
    items: list[Item] = []
    while len(items) < limit and after < before:
        size = _RUNS_A_ROLLUP if items else 50
        page = await tables.history.page(after=after, limit=size)
        items += (item for item in page if item.name < before)
        after = page[-1].name if len(page) == size else before
    return items[:limit]


async def catch_up(tables: Tables, now: Millis) -> None:
    """Sums whole days, and whole thousands of today."""
    while True:
        mark = await tables.rolled_up_to.row()
        items = await _runs_between(
            tables, mark.value if mark else "", stamp(now - _SETTLED), _RUNS_A_ROLLUP
        )
        is_full = len(items) == _RUNS_A_ROLLUP and _day(items[0].name) == _day(items[-1].name)
        if not items or not (is_full or _day(items[0].name) + DAY <= now - _SETTLED):
            return
        first_day = [item for item in items if _day(item.name) == _day(items[0].name)]
        (rollup,) = _summed(tables, first_day)
        sums = RollupSums(rollup.first, rollup.groups, rollup.durations)
        try:
            await tables.store.write(
                [
                    tables.rollups.put(rollup.last, sums),
                    tables.rolled_up_to.put(rollup.last, if_version=mark.version if mark else None),
                ]
            )
        except Conflict:  # Another instance is at it.
            return


async def between(tables: Tables, since: Millis, until: Millis) -> list[Rollup]:
    """Sums of the runs that ended in the span: stored ones, and fresh ones at its two ends."""
    start, end = stamp(since), stamp(until)
    whole = []
    for last, (first, groups, durations), _ in await tables.rollups.rows(after=start):
        if start <= first and last < end:
            whole.append(Rollup(first, last, groups, durations))
    head = await _runs_between(tables, start, whole[0].first) if whole else []
    tail = await _runs_between(tables, whole[-1].last if whole else start, end)
    return [*_summed(tables, head), *whole, *_summed(tables, tail)]
