"""Outcomes, durations and cost over a span of time."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate

from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.storage import rollups
from sortie_engine.control.storage.rollups import DIMENSIONS, FIGURES
from sortie_engine.control.storage.table import time_in
from sortie_engine.core.times import Millis, moment
from sortie_engine.operations.answers.history import Figures, Statistics, StoredSpan
from sortie_engine.operations.views import stages
from sortie_engine.operations.views.shapes import time

Groups = dict[str, list[list[int]]]


def _figures(groups: Groups) -> Figures:
    every = [figures for listed in groups.values() for figures in listed] or [[0] * len(FIGURES)]
    runs, turns, tokens, micro_usd, duration = map(sum, zip(*every, strict=True))
    by_status = Counter[str]()
    for key, listed in groups.items():
        by_status[key.partition("\n")[0]] += sum(figures[0] for figures in listed)
    return {
        "runs": runs,
        "statuses": dict(by_status),
        "success_rate": by_status["succeeded"] / runs if runs else None,
        "turns": turns,
        "tokens": tokens,
        "estimated_cost_usd": micro_usd / 1e6,
        "mean_duration_seconds": duration / runs / 1000 if runs else None,
    }


def _figures_of_each(named: dict[str, Groups]) -> dict[str, Figures]:
    return {name: _figures(groups) for name, groups in sorted(named.items())}


def _percentile(durations: Counter[str], share: float) -> float | None:
    """In seconds, from the counts of runs by duration bucket, so it is approximate."""
    buckets = sorted(durations, key=int)
    reached = zip(buckets, accumulate(durations[bucket] for bucket in buckets), strict=True)
    bucket = next((name for name, count in reached if count >= share * durations.total()), None)
    return None if bucket is None else round(rollups.bucket_ms(bucket) / 1000, 2)


async def summary(contexts: Sequence[WorkflowContext], since: Millis, until: Millis) -> Statistics:
    """Sums the runs that ended in the span. It reads rollups, so it need not read every run."""
    overall: Groups = defaultdict(list)
    days: dict[Millis, Groups] = defaultdict(lambda: defaultdict(list))
    durations = Counter[str]()
    chains: dict[str, Groups] = defaultdict(lambda: defaultdict(list))
    for context in contexts:
        own: Groups = defaultdict(list)
        for rollup in await rollups.between(context.tables, since, until):
            durations.update(rollup.durations)
            day = days[rollup.day]
            for key, figures in rollup.groups.items():
                own[key].append(figures)
                day[key].append(figures)
        for key, listed in own.items():
            overall[key].append(summed := list(map(sum, zip(*listed, strict=True))))
            rule = key.split("\n")[DIMENSIONS.index("rule")]
            if chain := stages.chain_with(context.workflow.config, rule):
                chains[" > ".join(chain)][key].append(summed)
    split: dict[str, dict[str, Groups]] = {name: defaultdict(dict) for name in DIMENSIONS}
    for key, listed in overall.items():
        for name, value in zip(DIMENSIONS, key.split("\n"), strict=False):
            split[name][value][key] = listed
    return {
        "since": time(since),
        "until": time(until),
        **_figures(overall),
        "p50_duration_seconds": _percentile(durations, 0.5),
        "p95_duration_seconds": _percentile(durations, 0.95),
        "by_status": _figures_of_each(split["status"]),
        "by_agent": _figures_of_each(split["agent"]),
        "by_rule": _figures_of_each(split["rule"]),
        "by_template": _figures_of_each(split["template"]),
        "by_model": _figures_of_each(split["model"]),
        "by_trigger": _figures_of_each(split["trigger"]),
        "by_chain": _figures_of_each(chains),
        "by_day": {moment(day).date().isoformat(): _figures(days[day]) for day in sorted(days)},
    }


async def span(contexts: Sequence[WorkflowContext]) -> StoredSpan:
    """When the first and the last stored run ended."""
    ends = [
        time_in(item.name)
        for context in contexts
        for backwards in (False, True)
        for item in await context.tables.history.page(limit=1, backwards=backwards)
    ]
    return {"first": time(min(ends, default=0)), "last": time(max(ends, default=0))}
