"""Daily figures as stacked bars. Lengths are percentages, so that a chart fits any width."""

import math
from collections.abc import Callable, Mapping
from datetime import date, timedelta
from itertools import accumulate
from typing import NamedTuple

from sortie_engine.operations.answers.history import Figures
from sortie_webhooks.dashboard import wording

_BARS_MAX = 90  # Past this, a bar is a week.
_ROUND_SECONDS = (2, 10, 30, 60, 120, 240, 600, 1200, 1800, 3600)


class Segment(NamedTuple):
    """One coloured part of a stacked bar."""

    tone: str
    y: float
    height: float


class Bar(NamedTuple):
    x: float
    width: float
    label: str
    pieces: list[Segment]


class Chart(NamedTuple):
    title: str
    ticks: list[str]  # From the top.
    bars: list[Bar]
    first: str


def _outcomes(days: list[Figures]) -> dict[str, float]:
    runs = sum(day["runs"] for day in days)
    good, bad = (
        sum(day["statuses"].get(status, 0) for day in days) for status in ("succeeded", "failed")
    )
    return {"succeeded": good, "failed": bad, "other": runs - good - bad}


def _duration(days: list[Figures]) -> dict[str, float]:
    seconds = sum((day["mean_duration_seconds"] or 0) * day["runs"] for day in days)
    return {"plain": seconds / (sum(day["runs"] for day in days) or 1)}


def _cost(days: list[Figures]) -> dict[str, float]:
    return {"plain": sum(day["estimated_cost_usd"] for day in days)}


def _round_above(value: float) -> float:
    """A round number no smaller than the value, for the top of an axis."""
    unit = 10.0 ** math.floor(math.log10(value))
    return next(step * unit for step in (1, 2, 3, 4, 6, 8, 10) if step * unit >= value)


def _chart(
    title: str,
    columns: dict[str, dict[str, float]],
    top: float,
    format_value: Callable[[float], str],
) -> Chart:
    slot, bars = 100 / len(columns), []
    for index, (name, values) in enumerate(columns.items()):
        heights = {tone: 100 * value / top for tone, value in values.items() if value}
        pieces = [
            Segment(tone, round(100 - reached, 2), round(heights[tone], 2))
            for tone, reached in zip(heights, accumulate(heights.values()), strict=True)
        ]
        said = (
            f"{format_value(value)} {tone}".removesuffix(" plain") for tone, value in values.items()
        )
        place = round((index + 0.14) * slot, 2), round(0.72 * slot, 2)
        bars.append(Bar(*place, f"{name}: {', '.join(said)}", pieces))
    return Chart(
        title,
        [*(format_value(at).removesuffix(".00") for at in (top, top / 2)), "0"],
        bars,
        next(iter(columns)),
    )


def of_days(by_day: Mapping[str, Figures], first: date, count: int) -> list[Chart]:
    """The charts of runs, duration and cost, for `count` days from `first`."""
    step, period = (1, "day") if count <= _BARS_MAX else (7, "week")
    dates = [first + timedelta(offset) for offset in range(count)]
    spans = [dates[max(end - step, 0) : end] for end in reversed(range(count, 0, -step))]
    groups = {
        f"{span[0]:%b} {span[0].day}": [by_day[str(day)] for day in span if str(day) in by_day]
        for span in spans
    }
    runs, seconds, dollars = (
        {name: measure(days) for name, days in groups.items()}
        for measure in (_outcomes, _duration, _cost)
    )
    most_runs, longest, highest_cost = (
        max(sum(values.values()) for values in columns.values())
        for columns in (runs, seconds, dollars)
    )
    time_top = next(
        (top for top in _ROUND_SECONDS if top >= longest), math.ceil(longest / 3600) * 3600
    )
    return [
        _chart(
            f"Runs a {period}",
            runs,
            2 * math.ceil(_round_above(max(most_runs, 2)) / 2),
            wording.count,
        ),
        _chart("Mean duration", seconds, time_top, wording.duration),
        _chart(f"Cost a {period}", dollars, _round_above(max(highest_cost, 0.02)), wording.dollars),
    ]
