"""The store's record of each ECS task, which says what run the task is for.

A record is written before its task is started, so a task without one is a stray and can be stopped.
Every task begins by asking for its record's run. A spare task is one that has none yet.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from sortie_engine.control.ports.launcher import Placement
from sortie_engine.control.ports.store import Conflict, Delete, Item, Key, Put, Store, scan_all
from sortie_engine.control.runners.tokens import Grant
from sortie_engine.core.times import Millis
from sortie_engine.protocol import decode, encode

_PARTITION = "/seats"  # The name in released stores.


@dataclass(frozen=True, slots=True)
class TaskRecord:
    id: str  # Also the task's `startedBy`.
    definition: str  # The task definition's ARN. A spare of an older one is replaced.
    made_at: Millis
    run: Placement | None = None
    arn: str = ""
    refusals: int = 0  # How often ECS had no room for it.
    claimant: str = ""  # The first process to show the task's token. Any other is refused.
    is_surplus: bool = False  # A spare that was not needed at the last check.
    version: str | None = None

    @property
    def grant(self) -> Grant:
        """What the task's own token is signed for. It names no workflow, so it claims no run."""
        return Grant("", "", self.id)


class TaskRecords:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def all(self) -> list[TaskRecord]:
        return [_record(item) for item in await scan_all(self._store, _PARTITION)]

    async def get(self, record_id: str) -> TaskRecord | None:
        item = await self._store.get(Key(_PARTITION, record_id))
        return _record(item) if item else None

    async def save(self, record: TaskRecord) -> bool:
        """Writes the record. False if the stored one has changed since this one was read."""
        return await self._write(
            Put(Key(_PARTITION, record.id), encode(record).decode(), record.version)
        )

    async def remove(self, record: TaskRecord) -> bool:
        """Deletes the record. False if the stored one has changed since this one was read."""
        return await self._write(Delete(Key(_PARTITION, record.id), record.version))

    async def _write(self, change: Put | Delete) -> bool:
        with suppress(Conflict):
            await self._store.write([change])
            return True
        return False

    async def change(
        self, record_id: str, edit: Callable[[TaskRecord], TaskRecord]
    ) -> TaskRecord | None:
        """Applies the edit, again after each conflict. Returns None if the record is gone."""
        while record := await self.get(record_id):
            if (edited := edit(record)) == record or await self.save(edited):
                return edited
        return None

    async def claim(self, record_id: str, claimant: str) -> TaskRecord | None:
        """Binds the record to the first process that asks. None if it is gone, or another's."""
        record = await self.change(record_id, lambda s: replace(s, claimant=s.claimant or claimant))
        return record if record and record.claimant == claimant else None


def _record(item: Item) -> TaskRecord:
    return replace(decode(TaskRecord, item.body), version=item.version)
