"""Where a run or an issue stands in its chain, by the workflow as it is now."""

from collections.abc import Iterator, Sequence

from sortie_engine.core.record import Parked, Record, Running, Settling
from sortie_engine.core.runs.stage_prompts import earlier_results
from sortie_engine.operations.answers.common import StageLineage, StagePosition
from sortie_engine.operations.answers.history import FinishedRun
from sortie_engine.operations.answers.issue import LastStage, StageHop
from sortie_engine.workflow.schema import Config


def chain_with(config: Config, rule: str, first: str = "") -> list[str] | None:
    """The chain of stages that has the rule. Of several, that from `first`, or else the longest.

    In a loop each rule reaches all the others, so one that takes new issues is the beginning.
    """

    def rank(chain: list[str]) -> tuple[bool, int, bool]:
        start = config.dispatch.by_name.get(chain[0])
        is_entry = bool(start and not start.stage)
        return is_entry and chain[0] == first, len(chain), is_entry

    return max((chain for chain in config.dispatch.chains if rule in chain), key=rank, default=None)


def current_rule(record: Record) -> str:
    """The rule of the issue's live run, or else of its next where that is known."""
    phase, plan = record.phase, record.plan
    if isinstance(phase, Running | Settling):
        return phase.run.route.rule
    if isinstance(phase, Parked):
        route = phase.park.route
    elif plan.retry:
        route = plan.retry.route
    else:
        route = plan.release.park.route if plan.release else None
    return route.rule if route else plan.hop.target if plan.hop else ""


def position(config: Config, record: Record) -> StagePosition | None:
    """The issue's place in a chain: that of its live run, or else of its next."""
    rule, hop, earlier = current_rule(record), record.plan.hop, earlier_results(record)
    if not (chain := chain_with(config, rule, earlier[0].route.rule if earlier else rule)):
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


def hops(config: Config, record: Record, newest_first: Sequence[FinishedRun]) -> Iterator[StageHop]:
    """The hops that were really made: a run's chain went on under the rule that it led to."""
    hop = record.plan.hop
    following = (hop.chain_id, hop.target) if hop else None
    for run in newest_first:
        target, rule = run["stage_target"], config.rule(run["rule_name"])
        # A run whose result awaited approval had ended before it led anywhere.
        if rule and rule.approval and following and following[1] in rule.targets:
            target = following[1]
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
