"""A seat is the record of one ECS task. It is written before the task is started.

Every task first asks for its seat's run. A spare is a seat that has none yet.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from sortie_engine.control.ports.launcher import Placement
from sortie_engine.control.ports.store import Conflict, Delete, Item, Key, Put, Store, scan_all
from sortie_engine.control.runners.tokens import Grant
from sortie_engine.core.times import Millis
from sortie_engine.protocol import decode, encode

_PARTITION = "/seats"


@dataclass(frozen=True, slots=True)
class TaskRecord:
    id: str
    definition: str
    made_at: Millis
    run: Placement | None = None
    arn: str = ""
    refusals: int = 0
    claimant: str = ""  # The first process to show the seat's token. It is no use to any other.
    is_surplus: bool = False
    version: str | None = None

    @property
    def grant(self) -> Grant:
        """It names no workflow, so its token can claim no run."""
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
        """False if the seat has changed since it was read."""
        return await self._write(
            Put(Key(_PARTITION, record.id), encode(record).decode(), record.version)
        )

    async def remove(self, record: TaskRecord) -> bool:
        """False if the seat has changed since it was read."""
        return await self._write(Delete(Key(_PARTITION, record.id), record.version))

    async def _write(self, change: Put | Delete) -> bool:
        with suppress(Conflict):
            await self._store.write([change])
            return True
        return False

    async def change(
        self, record_id: str, edit: Callable[[TaskRecord], TaskRecord]
    ) -> TaskRecord | None:
        """The seat as edited, or None if it is gone."""
        while record := await self.get(record_id):
            if (edited := edit(record)) == record or await self.save(edited):
                return edited
        return None

    async def claim(self, record_id: str, claimant: str) -> TaskRecord | None:
        """None if the seat is gone, or another's."""
        record = await self.change(record_id, lambda s: replace(s, claimant=s.claimant or claimant))
        return record if record and record.claimant == claimant else None


def _record(item: Item) -> TaskRecord:
    return replace(decode(TaskRecord, item.body), version=item.version)
