"""Where samples go: Prometheus on a long-running service, CloudWatch's log format on Lambda."""

import json
import sys
import time
from collections import Counter as Tally
from collections.abc import Iterable
from platform import python_version

from sortie_engine import __version__
from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.metrics import Sample
from sortie_engine.core.holds import BUDGET_SETTINGS
from sortie_engine.operations.views import state

_FIRST_BUCKET_S = {"poll_duration_seconds": 0.1, "delivery_to_start_seconds": 0.025}


async def gauges(contexts: Iterable[WorkflowContext]) -> list[Sample]:
    """Read from the store, so that every instance gives the same."""
    values = Tally[tuple[str, tuple[tuple[str, str], ...]]]()
    for context in contexts:
        ids, config = await state.members(context), context.workflow.config
        running = await state.records(context, ids["running"])
        runs = [record.run for record in running.values() if record.run]
        values["sessions_running", ()] += len(runs)
        values["sessions_retrying", ()] += len(ids["retrying"])
        values["slots_available", ()] += max(config.agent.max_concurrent_agents - len(runs), 0)
        values["active_sessions_elapsed_seconds", ()] += (
            sum(context.clock() - run.started_at for run in runs) // 1000
        )
        for host in config.worker.ssh_hosts:
            values["ssh_host_usage", (("host", host),)] += sum(
                bool(r.lease and r.lease.host == host) for r in running.values()
            )
        holds = Tally(live.hold for live in (await context.tables.live.all()).values())
        for reason in BUDGET_SETTINGS:
            values["budget_exhausted_issues", (("reason", reason),)] += holds[reason]
    build = Sample("build_info", 1, {"version": __version__, "python_version": python_version()})
    return [*(Sample(name, value, dict(labels)) for (name, labels), value in values.items()), build]


class Prometheus:
    def __init__(self) -> None:
        import prometheus_client  # Lambda has no use for it.

        self._client, self._registry = prometheus_client, prometheus_client.CollectorRegistry()
        self._known: dict[str, prometheus_client.Counter | prometheus_client.Histogram] = {}

    def record(self, sample: Sample) -> None:
        client, name = self._client, sample.name
        if name not in self._known:
            about = f"sortie_{name}", name.replace("_", " "), list(sample.labels)
            buckets = [_FIRST_BUCKET_S.get(name, 10) * 2**power for power in range(12)]
            self._known[name] = (
                client.Counter(*about, registry=self._registry)
                if name.endswith("_total")
                else client.Histogram(*about, registry=self._registry, buckets=buckets)
            )
        series = self._known[name].labels(**sample.labels) if sample.labels else self._known[name]
        if hasattr(series, "inc"):
            series.inc(sample.value)
        else:
            series.observe(sample.value)

    def text(self, levels: Iterable[Sample]) -> bytes:
        now, known = self._client.CollectorRegistry(), {}
        for name, value, labels in levels:
            if name not in known:
                known[name] = self._client.Gauge(
                    f"sortie_{name}", name.replace("_", " "), list(labels), registry=now
                )
            (known[name].labels(**labels) if labels else known[name]).set(value)
        return self._client.generate_latest(self._registry) + self._client.generate_latest(now)


class CloudWatch:
    """Labels stay searchable in the log. As dimensions, each value would be billed as a metric."""

    _BILLED = frozenset(
        {
            "deliveries_total",
            "delivery_to_start_seconds",
            "sweep_found_total",
            "worker_exits_total",
            "issue_parks_total",
        }
    )

    def record(self, sample: Sample) -> None:
        if sample.name in self._BILLED and sample.value:
            name, unit = (
                f"sortie_{sample.name}",
                "Count" if sample.name.endswith("_total") else "Seconds",
            )
            metrics = [
                {
                    "Namespace": "Sortie",
                    "Dimensions": [[]],
                    "Metrics": [{"Name": name, "Unit": unit}],
                }
            ]
            header = {"Timestamp": time.time_ns() // 10**6, "CloudWatchMetrics": metrics}
            print(
                json.dumps({"_aws": header, name: sample.value, **sample.labels}),
                file=sys.stdout,
                flush=True,
            )
