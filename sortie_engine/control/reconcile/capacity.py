"""Reads what `admit` needs to know."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from sortie_engine.control.storage.tables import Tables
from sortie_engine.core.dispatch import admission
from sortie_engine.core.dispatch.admission import Capacity, Outage, Window
from sortie_engine.core.record import QueueEntry
from sortie_engine.core.times import Millis
from sortie_engine.protocol import decode
from sortie_engine.workflow.model import Workflow
from sortie_engine.workflow.schema import Config
from sortie_engine.workflow.settings.service import Deployment

_QUEUE_PAGE = 25


def overall_limits(configs: Sequence[Config]) -> Deployment:
    def strictest(key: str) -> float:
        return min(filter(None, (getattr(config.deployment, key) for config in configs)), default=0)

    return Deployment.model_validate({key: strictest(key) for key in Deployment.model_fields})


def _host_caps(configs: Sequence[Config]) -> dict[str, int]:
    caps = [
        (cap, host)
        for config in configs
        if (cap := config.worker.max_concurrent_agents_per_host)
        for host in config.worker.ssh_hosts
    ]
    return {host: cap for cap, host in sorted(caps, reverse=True)}


async def _filled(tables: Tables, windows: list[Window]) -> list[Window]:
    if not windows:
        return []
    month = min(window.first_day for window in windows).isoformat()[:7]
    spent = {row.name: row.total for row in await tables.rows("spend", after=month)}
    return [window.filled(spent) for window in windows]


async def _outages(tables: Tables, is_relevant: bool = True) -> dict[str, Outage]:
    rows = await tables.rows("outages") if is_relevant else []
    return {row.name: decode(Outage, row.body) for row in rows}


async def read_capacity(
    tables: Tables,
    workflow: Workflow,
    served: Sequence[Config],
    now: Millis,
    *,
    at_least: int = 0,
) -> Capacity:
    """`served` has every workflow. `at_least` is how much of the queue to read."""
    meta = {row.name: row for row in await tables.shared.rows("meta")}  # First: the guard.
    overall, hosts = overall_limits(served), workflow.config.worker.ssh_hosts
    slots, agent_outages, host_outages, own_windows, shared_windows = await asyncio.gather(
        tables.slots(),
        _outages(tables),
        _outages(tables.shared, bool(hosts)),
        _filled(tables, admission.windows(workflow.config.agent, now)),
        _filled(tables.shared, admission.windows(overall, now)),
    )
    guard = meta.get("starts")
    capacity = Capacity(
        running=tuple(slot for slot in slots.values() if slot.workflow == workflow.name),
        agent_outages=agent_outages,
        windows=(*own_windows, *shared_windows),
        elsewhere=tuple(slot for slot in slots.values() if slot.workflow != workflow.name),
        overall_cap=overall.max_concurrent_agents,
        host_caps=_host_caps(served),
        host_outages={host: outage for host, outage in host_outages.items() if host in hosts},
        is_paused="paused" in meta,
        version=guard.version if guard else None,
        unseen=guard.body if guard and guard.body not in slots else "",
    )
    after, limit, picked = "", _QUEUE_PAGE, 0
    while len(capacity.waiting) < at_least or not admission.closed(capacity, workflow, picked):
        page = await tables.store.scan(tables.partition("queue"), after=after, limit=limit)
        entries = (decode(QueueEntry, row.body) for row in page)
        capacity = replace(capacity, waiting=(*capacity.waiting, *entries))
        if len(page) < limit:
            break
        picked = sum(not held for _, held in admission.admit(capacity, workflow, now))
        after, limit = page[-1].name, limit * 4
    return capacity
