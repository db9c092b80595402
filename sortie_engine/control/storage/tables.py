"""Where one workflow's state lives in the store.

Each partition is `<workflow>/<table>`:

issues      issue id               the Record
briefs      issue id               the text that its latest run works from
live        issue id               a Live, for issues that are not at rest
queue       rank                   the Entry of a waiting issue
timers      time and task          what is due when
marks       task                   what is due now, whatever the records say
workspaces  issue id               when its last run ended
spend       day                    micro-dollars
usage       name of a figure       its sum over all finished runs
outages     agent kind             an Outage
deliveries  time and id            a Receipt
meta        sweep                  the SweepState
history     time and run id        a RunSummary; also in runs/<issue id>, last-runs and rollups
identifiers, run-ids, events/<run id>, blocks/<blocker id>, watched, watchers/<topic>

What all workflows share is under the empty name:

slots       run id                 the Entry of a running issue
spend       day                    micro-dollars
outages     host                   an Outage
meta        starts, paused         what guards the slots; present while nothing may start

`live`, `queue`, `slots`, `workspaces`, the indexes and an issue's timer are derived from its
record and written in the same transaction, so they cannot drift from it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from sortie_engine.control.ports.store import (
    Add,
    Delete,
    Item,
    Key,
    Mutation,
    Put,
    Store,
    StoreError,
    scan_all,
)
from sortie_engine.control.queue.tasks import Task
from sortie_engine.core.decision import Decision
from sortie_engine.core.dispatch.admission import Capacity
from sortie_engine.core.issue import Actor, Issue
from sortie_engine.core.record import Held, Queued, QueueEntry, Record, Running, RunSummary
from sortie_engine.core.times import DAY, Millis, moment
from sortie_engine.protocol import RunEvent, decode, encode

T = TypeVar("T")
TOKEN_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_BLOCKERS_INDEXED = 20  # Keeps a commit small. The sweep covers the rest.


@dataclass(frozen=True, slots=True)
class Mark:
    at: Millis
    author: Actor | None = None
    is_about_comment: bool = False


@dataclass(frozen=True, slots=True)
class Transcript:
    events: tuple[RunEvent, ...]


class Live(NamedTuple):
    issue_id: str
    phase: str
    hold: str
    needs_a_person: str  # Not empty if so.


def stamp(at: Millis) -> str:
    """A time as text that sorts."""
    return f"{at:015d}"


def task_name(task: Task) -> str:
    return f"{task.kind} {task.detail} {task.issue_id}"


def usage(run: RunSummary) -> dict[str, int]:
    return {
        **{name: getattr(run.spend, name) for name in TOKEN_COUNTS},
        "duration_ms": run.ended_at - run.started_at,
        "unmeasured_sessions": int(not run.spend.is_measured),
    }


def _json(value: object) -> str:
    return encode(value).decode()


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


class Tables:
    def __init__(self, store: Store, workflow: str) -> None:
        self.store, self.workflow = store, workflow
        self.shared: Tables = Tables(store, "") if workflow else self

    def partition(self, table: str) -> str:
        return f"{self.workflow}/{table}"

    def key(self, table: str, name: str) -> Key:
        return Key(self.partition(table), name)

    async def get(self, shape: type[T], table: str, name: str) -> T | None:
        item = await self.store.get(self.key(table, name))
        return decode(shape, item.body) if item else None

    async def rows(self, table: str, after: str = "") -> list[Item]:
        return await scan_all(self.store, self.partition(table), after)

    async def newest(self, shape: type[T], table: str, limit: int) -> list[T]:
        items = await self.store.scan(self.partition(table), limit=limit, backwards=True)
        return [decode(shape, item.body) for item in items]

    async def load(self, issue_id: str) -> tuple[Record, str | None]:
        if item := await self.store.get(self.key("issues", issue_id)):
            return decode(Record, item.body), item.version
        return Record(self.workflow, issue_id), None

    async def record(self, issue_id: str) -> Record:
        return (await self.load(issue_id))[0]

    async def find(self, name: str) -> Record | None:
        """By identifier, in any case, or by id."""
        alias = await self.store.get(self.key("identifiers", name.lower())) if name else None
        record, version = await self.load(alias.body if alias else name or " ")
        return record if version else None

    async def live(self) -> list[Live]:
        return [Live(row.name, *row.body.split(" ")) for row in await self.rows("live")]

    async def live_records(self) -> list[Record]:
        return [await self.record(row.name) for row in await self.rows("live")]

    async def approved_text(self, issue_id: str) -> Issue | None:
        return await self.get(Issue, "briefs", issue_id)

    async def runs(self, issue_id: str, limit: int) -> list[RunSummary]:
        return await self.newest(RunSummary, f"runs/{issue_id}", limit)

    def mark(self, task: Task, mark: Mark) -> Put:
        """Each mark has a new version, so one that arrives while its task runs survives it."""
        return Put(self.key("marks", task_name(task)), _json(mark))

    def timer(self, task: Task, at: Millis) -> Key:
        return self.key("timers", f"{stamp(at)} {task_name(task)}")

    async def slots(self) -> dict[str, QueueEntry]:
        """The runs of all workflows, by id."""
        return {row.name: decode(QueueEntry, row.body) for row in await self.shared.rows("slots")}

    def changes(
        self, old: Record, version: str | None, decision: Decision, capacity: Capacity | None
    ) -> list[Mutation]:
        """The transaction that commits a decision."""
        new, now = decision.record, decision.now
        before, after = self._derived(old), self._derived(new)
        changes: list[Mutation] = [
            Put(self.key("issues", new.issue_id), _json(new), if_version=version),
            *(Delete(key) for key in before if key not in after),
            *(Put(key, body) for key, body in after.items() if before.get(key) != body),
        ]
        if capacity and new.run:
            guard = self.shared.key("meta", "starts")
            changes.append(Put(guard, new.run.id, if_version=capacity.version))
            # DynamoDB can show a transaction's guard before its slot. This fails if it did.
            if capacity.unseen:
                changes.append(Delete(self.shared.key("slots", capacity.unseen), if_version=None))
        if decision.approved_text:
            changes.append(Put(self.key("briefs", new.issue_id), _json(decision.approved_text)))
        if cost := new.totals.micro_usd - old.totals.micro_usd:
            day = moment(now).date().isoformat()
            changes += (Add(tables.key("spend", day), cost) for tables in (self, self.shared))
        changes += self._history(old, decision)
        if decision.finished:
            used = usage(decision.finished).items()
            changes += (Add(self.key("usage", name), amount) for name, amount in used if amount)
        for tables, outages in (
            (self, decision.agent_outages),
            (self.shared, decision.host_outages),
        ):
            for name, outage in outages.items():
                key = tables.key("outages", name)
                changes.append(Put(key, _json(outage)) if outage else Delete(key))
        return changes

    def _history(self, old: Record, decision: Decision) -> Iterator[Put]:
        new, now, kept = decision.record, decision.now, decision.config.retention
        expires_at = now + kept.history_days * DAY
        if new.run and not old.run:
            yield Put(self.key("run-ids", new.run.id), f"{new.issue_id}\n", expires_at=expires_at)
        if run := decision.finished:
            name, body = f"{stamp(now)} {run.id}", _json(run)
            yield Put(self.key("history", name), body, expires_at=expires_at)
            yield Put(self.key(f"runs/{new.issue_id}", name), body, expires_at=expires_at)
            yield Put(self.key("run-ids", run.id), f"{new.issue_id}\n{name}", expires_at=expires_at)
        if (events := decision.transcript) and old.run:
            key = self.key(f"events/{old.run.id}", stamp(events[-1].seq))
            body = _json(Transcript(tuple(events)))
            yield Put(key, body, expires_at=now + kept.transcripts_days * DAY)

    def _derived(self, record: Record) -> dict[Key, str]:
        issue_id, phase = record.issue_id, record.phase
        rows = {self.key(f"blocks/{b}", issue_id): "" for b in record.blockers[:_BLOCKERS_INDEXED]}
        if record.is_live:
            code = phase.hold.code if isinstance(phase, Held) else ""
            flag = "!" if record.needs_a_person else ""
            rows[self.key("live", issue_id)] = f"{phase.kind} {code} {flag}"
        if record.identifier.lower() != issue_id:
            rows[self.key("identifiers", record.identifier.lower())] = issue_id
        if last := record.last_run:
            rows[self.key("last-runs", f"{stamp(last.ended_at)} {issue_id}")] = _json(last)
        if record.watch:
            rows[self.key("watched", issue_id)] = ""
            rows |= {self.key(f"watchers/{topic}", issue_id): "" for topic in record.watch.topics()}
        if record.wake_at is not None:
            rows[self.timer(Task(self.workflow, "tick", issue_id), record.wake_at)] = ""
        if isinstance(phase, Queued):
            rows[self.key("queue", phase.entry.rank)] = _json(phase.entry)
        if isinstance(phase, Running):
            rows[self.shared.key("slots", phase.run.id)] = _json(_slot(record, phase))
        if record.workspace and record.last_run:
            rows[self.key("workspaces", issue_id)] = stamp(record.last_run.ended_at)
        return rows


async def require_known_format(store: Store) -> None:
    """Raises StoreError. A release that changes the format says so in this item."""
    if (item := await store.get(Key("/deployment", "format"))) and item.body != "1":
        raise StoreError("the store was written by a newer Sortie. Upgrade this one.")
