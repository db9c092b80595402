"""Where a run or an issue stands in its chain, by the workflow as it is now."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from sortie_engine.core.record import Parked, Record, Running, Settling
from sortie_engine.operations.views.shapes import Json
from sortie_engine.workflow.schema import Config


def chain_with(config: Config, rule: str) -> list[str] | None:
    """The longest, where several lead through the rule."""
    return next((chain for chain in config.dispatch.chains if rule in chain), None)


def position(config: Config, record: Record) -> Json | None:
    phase, hop = record.phase, record.plan.hop
    if isinstance(phase, Running | Settling):
        rule = phase.run.route.rule
    else:
        route = (
            phase.park.route
            if isinstance(phase, Parked)
            else record.plan.retry and record.plan.retry.route
        )
        rule = route.rule if route else hop.target if hop else ""
    if not (chain := chain_with(config, rule)):
        return None
    hops = {"hop_count": hop.count if hop else 0, "hop_ceiling": config.hop_limit}
    return {"chain": chain, "current": rule} | hops


def lineage(record: Record) -> Json | None:
    if not (hop := record.plan.hop):
        return None
    return {"chain_id": hop.chain_id, "previous": hop.source, "previous_outcome": hop.outcome}


def hops(record: Record, newest_first: Sequence[Json]) -> Iterator[Json]:
    """Those that were made: the chain of a run went on under another rule."""
    hop = record.plan.hop
    ahead = [{"chain_id": hop.chain_id, "rule_name": hop.target}] if hop else []
    for later, run in pairwise([*ahead, *newest_first]):
        if later["chain_id"] == run["chain_id"] and later["rule_name"] == run["stage_target"]:
            yield {key: run[key] for key in ("run_id", "chain_id", "completed_at")} | {
                "source_rule": run["rule_name"],
                "target_rule": run["stage_target"],
                "result": "advanced",
            }


def last(newest_first: Sequence[Json]) -> Json | None:
    staged = (run for run in newest_first if run["stage_chain"])
    return next(({"chain": run["stage_chain"], "rule": run["rule_name"]} for run in staged), None)
