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
class Seat:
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


class Seats:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def all(self) -> list[Seat]:
        return [_seat(item) for item in await scan_all(self._store, _PARTITION)]

    async def get(self, seat_id: str) -> Seat | None:
        item = await self._store.get(Key(_PARTITION, seat_id))
        return _seat(item) if item else None

    async def save(self, seat: Seat) -> bool:
        """False if the seat has changed since it was read."""
        return await self._write(Put(Key(_PARTITION, seat.id), encode(seat).decode(), seat.version))

    async def remove(self, seat: Seat) -> bool:
        """False if the seat has changed since it was read."""
        return await self._write(Delete(Key(_PARTITION, seat.id), seat.version))

    async def _write(self, change: Put | Delete) -> bool:
        with suppress(Conflict):
            await self._store.write([change])
            return True
        return False

    async def change(self, seat_id: str, edit: Callable[[Seat], Seat]) -> Seat | None:
        """The seat as edited, or None if it is gone."""
        while seat := await self.get(seat_id):
            if (edited := edit(seat)) == seat or await self.save(edited):
                return edited
        return None

    async def occupy(self, seat_id: str, claimant: str) -> Seat | None:
        """None if the seat is gone, or another's."""
        seat = await self.change(seat_id, lambda s: replace(s, claimant=s.claimant or claimant))
        return seat if seat and seat.claimant == claimant else None


def _seat(item: Item) -> Seat:
    return replace(decode(Seat, item.body), version=item.version)
