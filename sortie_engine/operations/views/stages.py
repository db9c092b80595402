"""Where a run or an issue stands in its chain, by the workflow as it is now."""

from collections.abc import Iterator, Sequence

from sortie_engine.core.record import Parked, Record, Running, Settling
from sortie_engine.operations.answers.common import StageLineage, StagePosition
from sortie_engine.operations.answers.history import FinishedRun
from sortie_engine.operations.answers.issue import LastStage, StageHop
from sortie_engine.workflow.schema import Config


def chain_with(config: Config, rule: str) -> list[str] | None:
    """The chain of stages that has the rule, or the longest if several do."""
    return next((chain for chain in config.dispatch.chains if rule in chain), None)


def position(config: Config, record: Record) -> StagePosition | None:
    """The issue's place in a chain: that of its live run, or else of its next."""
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
    return {
        "chain": chain,
        "current": rule,
        "hop_count": hop.count if hop else 0,
        "hop_ceiling": config.hop_limit,
    }


def lineage(record: Record) -> StageLineage | None:
    """The stage from which the issue came, if it has made a hop."""
    if not (hop := record.plan.hop):
        return None
    return {"chain_id": hop.chain_id, "previous": hop.source, "previous_outcome": hop.outcome}


def hops(record: Record, newest_first: Sequence[FinishedRun]) -> Iterator[StageHop]:
    """The hops that were really made: a run's chain went on under the rule that it led to."""
    hop = record.plan.hop
    following = (hop.chain_id, hop.target) if hop else None
    for run in newest_first:
        target = run["stage_target"]
        if target and following == (run["chain_id"], target):
            yield {
                "run_id": run["run_id"],
                "chain_id": run["chain_id"],
                "completed_at": run["completed_at"],
                "source_rule": run["rule_name"],
                "target_rule": target,
                "result": "advanced",
            }
        following = run["chain_id"], run["rule_name"]


def last(newest_first: Sequence[FinishedRun]) -> LastStage | None:
    """The chain and rule of the latest run that was in a chain."""
    for run in newest_first:
        if chain := run["stage_chain"]:
            return {"chain": chain, "rule": run["rule_name"]}
    return None
