"""Adds up token counts."""

from collections.abc import Iterable, Mapping

from sortie_engine.protocol import Usage
from sortie_engine.runner.agents.values import count, label


def usage_of(model: str, figures: Mapping[str, object], names: Iterable[str]) -> Usage:
    """`names` are those of the input with the cache, the output, cache reads and cache writes."""
    taken, output, read, written = (count(figures.get(name)) for name in names)
    return Usage(model, taken, output, read, written)


def since(before: Usage, total: Usage) -> Usage:
    """What was used between two readings of a running total."""
    return Usage(
        total.model,
        count(total.input_tokens - before.input_tokens),
        count(total.output_tokens - before.output_tokens),
        count(total.cache_read_tokens - before.cache_read_tokens),
        count(total.cache_write_tokens - before.cache_write_tokens),
    )


def uncovered(seen: Iterable[Usage], billed: Iterable[Usage]) -> list[Usage]:
    """What was seen in use, but is missing from a bill, which may name the models differently."""
    rest = list(seen)
    for payment in billed:
        for at, entry in enumerate(rest):
            rest[at], payment = since(payment, entry), since(entry, payment)
    return [entry for entry in rest if entry.input_tokens or entry.output_tokens]


def by_model(entries: Iterable[Usage]) -> list[Usage]:
    """One entry for each model; two if the agent has priced only part of its use."""
    totals: dict[tuple[str, bool], Usage] = {}
    for entry in entries:
        key = (model := label(entry.model)), entry.cost_usd is None
        so_far = totals.get(key, Usage(model))
        totals[key] = Usage(
            model,
            so_far.input_tokens + entry.input_tokens,
            so_far.output_tokens + entry.output_tokens,
            so_far.cache_read_tokens + entry.cache_read_tokens,
            so_far.cache_write_tokens + entry.cache_write_tokens,
            None if entry.cost_usd is None else (so_far.cost_usd or 0) + entry.cost_usd,
        )
    return list(totals.values())
