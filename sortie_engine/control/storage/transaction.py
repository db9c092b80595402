"""Turns a decision into the one transaction that commits it.

The queue, the slots, the timers and the indexes are derived from a record and written with it, so
they cannot drift from it.
"""

from collections.abc import Iterator

from sortie_engine.control.ports.store import Delete, Key, Mutation, Put
from sortie_engine.control.queue.tasks import Task
from sortie_engine.control.storage.rows import Live, RunPointer, Transcript
from sortie_engine.control.storage.table import stamp
from sortie_engine.control.storage.tables import SharedTables, Tables
from sortie_engine.core.decision import Decision
from sortie_engine.core.dispatch.admission import Capacity
from sortie_engine.core.record import Held, Queued, QueueEntry, Record, Running, RunSummary
from sortie_engine.core.times import DAY, moment

TOKEN_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_BLOCKERS_INDEXED = 20  # Keeps a transaction small. The sweep covers the rest.


def mutations(
    tables: Tables, old: Record, version: str | None, decision: Decision, capacity: Capacity | None
) -> list[Mutation]:
    """`old` and `version` are as loaded. `capacity` is what the decision was shown, if anything."""
    new, shared = decision.record, tables.shared
    before, after = _derived(tables, old), _derived(tables, new)
    writes: list[Mutation] = [
        tables.records.put(new.issue_id, new, if_version=version),
        *(Delete(key) for key in before if key not in after),
        *(row for key, row in after.items() if before.get(key) != row),
        *_history(tables, old, decision),
        *_sums(tables, old, decision),
    ]
    if capacity and new.run:
        writes += _start_guard(shared, new.run.id, capacity)
    if decision.approved_text:
        writes.append(tables.approved_texts.put(new.issue_id, decision.approved_text))
    for table, outages in (
        (tables.agent_outages, decision.agent_outages),
        (shared.host_outages, decision.host_outages),
    ):
        writes += (table.put(n, out) if out else table.delete(n) for n, out in outages.items())
    return writes


def _start_guard(shared: SharedTables, run_id: str, capacity: Capacity) -> Iterator[Mutation]:
    """Makes the transaction fail if two instances would both take the last slot."""
    yield shared.guard_start(run_id, capacity.version)
    if capacity.unseen:  # DynamoDB can show a transaction's guard before its slot.
        yield shared.slots.delete(capacity.unseen, if_version=None)


def _sums(tables: Tables, old: Record, decision: Decision) -> Iterator[Mutation]:
    if cost := decision.record.totals.micro_usd - old.totals.micro_usd:
        day = moment(decision.now).date().isoformat()
        yield tables.spend.add(day, cost)
        yield tables.shared.spend.add(day, cost)
    if decision.finished:
        figures = _usage(decision.finished).items()
        yield from (tables.usage.add(name, amount) for name, amount in figures if amount)


def _usage(run: RunSummary) -> dict[str, int]:
    return {
        **{name: getattr(run.spend, name) for name in TOKEN_COUNTS},
        "duration_ms": run.ended_at - run.started_at,
        "unmeasured_sessions": int(not run.spend.is_measured),
    }


def _history(tables: Tables, old: Record, decision: Decision) -> Iterator[Put]:
    new, now, kept = decision.record, decision.now, decision.config.retention
    expires_at = now + kept.history_days * DAY
    if new.run and not old.run:
        yield tables.run_ids.put(new.run.id, RunPointer(new.issue_id), expires_at=expires_at)
    if run := decision.finished:
        name = f"{stamp(now)} {run.id}"
        yield tables.history.put(name, run, expires_at=expires_at)
        yield tables.runs_of(new.issue_id).put(name, run, expires_at=expires_at)
        yield tables.run_ids.put(run.id, RunPointer(new.issue_id, name), expires_at=expires_at)
    if (events := tuple(decision.transcript)) and old.run:
        yield tables.transcript_of(old.run.id).put(
            stamp(events[-1].seq), Transcript(events), expires_at=now + kept.transcripts_days * DAY
        )


def _derived(tables: Tables, record: Record) -> dict[Key, Put]:
    return {row.key: row for row in _derived_rows(tables, record)}


def _derived_rows(tables: Tables, record: Record) -> Iterator[Put]:
    issue_id, phase = record.issue_id, record.phase
    for blocker in record.blockers[:_BLOCKERS_INDEXED]:
        yield tables.blocked_by(blocker).put(issue_id, "")
    if record.is_live:
        code = phase.hold.code if isinstance(phase, Held) else ""
        yield tables.live.put(issue_id, Live(phase.kind, code, record.needs_a_person))
    if record.identifier.lower() != issue_id:
        yield tables.identifiers.put(record.identifier.lower(), issue_id)
    if last := record.last_run:
        yield tables.last_runs.put(f"{stamp(last.ended_at)} {issue_id}", last)
        if record.workspace:
            yield tables.workspaces.put(issue_id, last.ended_at)
    if watch := record.watch:
        yield tables.watched.put(issue_id, "")
        yield from (tables.watchers_of(topic).put(issue_id, "") for topic in watch.topics())
    if record.wake_at is not None:
        yield tables.timers.put(Task(tables.workflow, "tick", issue_id), record.wake_at)
    if isinstance(phase, Queued):
        yield tables.queue.put(phase.entry.rank, phase.entry)
    if isinstance(phase, Running):
        yield tables.shared.slots.put(phase.run.id, _slot(record, phase))


def _slot(record: Record, phase: Running) -> QueueEntry:
    run, lease = phase.run, phase.lease
    return QueueEntry(
        issue_id=record.issue_id,
        rank="",
        agent=run.route.agent,
        states=run.states,
        host=lease.host,
        workflow=record.workflow,
        model=run.model,
        rule=run.route.rule,
        is_probe=bool(run.agent_failures or lease.host_failures),
    )
