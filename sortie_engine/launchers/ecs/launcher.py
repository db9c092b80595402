"""Runs each job in an ECS task of its own, and keeps spare tasks waiting."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from sortie_engine.control.ports.launcher import LaunchError, Placement, ProbeResult
from sortie_engine.control.runners.tokens import Signer
from sortie_engine.core.times import MINUTE, SECOND, Millis, backoff
from sortie_engine.launchers.ecs.cluster import Busy, Cluster, Json, NoRoom
from sortie_engine.launchers.ecs.task_records import Seat, Seats
from sortie_engine.logs import log
from sortie_engine.protocol import URL_VARIABLE, Failure, Finish
from sortie_engine.task_protocol import SEAT_VARIABLE

_CLAIM_WITHIN = 10 * MINUTE  # Fargate pulls the whole image for every task.
_LISTED_WITHIN = 5 * MINUTE  # How long ECS may take to show a new task.


@dataclass(frozen=True, slots=True)
class EcsLauncher:
    cluster: Cluster
    seats: Seats
    signer: Signer
    url: str
    warm: int
    clock: Callable[[], Millis]
    _filling: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def start(self, run: Placement, token: str) -> Millis:
        """The task gets the run's token from the service, in exchange for its seat's."""
        seat = await self._seat_for(run)
        try:
            if not seat.arn:
                await self._launch(seat)
        except Busy as fault:
            log("warn", "waiting for ECS", issue_id=run.issue_id, error=str(fault))
            delay = backoff(seat.refusals + 1, first=2 * SECOND, longest=MINUTE)
            raise LaunchError(str(fault), self.clock() + delay) from None
        if self.warm or run.has_successor:
            await self._fill()
        return _CLAIM_WITHIN

    async def _seat_for(self, run: Placement) -> Seat:
        while True:
            seats = await self.seats.all()
            if own := _seats_of(run, seats):
                return own[0]
            spares = [seat for seat in self._spares(seats) if seat.arn]
            fresh = Seat(run.run_id, self.cluster.definition, self.clock())
            if await self.seats.save(seat := replace((*spares, fresh)[0], run=run)):
                return seat

    def _spares(self, seats: list[Seat]) -> list[Seat]:
        """Those that can take a run, the readiest first."""
        current = (s for s in seats if not s.run and s.definition == self.cluster.definition)
        return sorted(current, key=lambda seat: (not seat.claimant, seat.made_at))

    def _spares_wanted(self, seats: list[Seat]) -> int:
        return self.warm + sum(seat.run.has_successor for seat in seats if seat.run)

    async def _launch(self, seat: Seat) -> None:
        variables = {URL_VARIABLE: self.url, SEAT_VARIABLE: self.signer.token("claim", seat.grant)}
        try:
            arn = await self.cluster.run(seat.id, f"{seat.id}-{seat.refusals}", variables)
        except NoRoom:  # Only now is a new token safe, and the old one might replay the refusal.
            await self.seats.change(seat.id, lambda s: replace(s, refusals=seat.refusals + 1))
            raise
        await self.seats.change(seat.id, lambda s: replace(s, arn=arn))

    async def _fill(self) -> None:
        async with self._filling:
            seats = await self.seats.all()
            for _ in range(self._spares_wanted(seats) - len(self._spares(seats))):
                seat = Seat(f"spare-{secrets.token_hex(8)}", self.cluster.definition, self.clock())
                await self.seats.save(seat)
                try:
                    await self._launch(seat)
                except (Busy, LaunchError) as fault:
                    log("warn", "spare runner not started", error=str(fault))
                    await self.release(seat.id)
                    return

    async def probe(self, run: Placement, *, kill: bool) -> ProbeResult:
        seats = _seats_of(run, await self.seats.all())
        try:
            tasks = await self.cluster.describe([seat.arn for seat in seats if seat.arn])
            alive = [task for task in tasks if task["lastStatus"] != "STOPPED"]
            for task in alive if kill else ():
                await self.cluster.stop(task["taskArn"], "Its runner stopped answering.")
        except Busy as fault:
            raise LaunchError(str(fault), self.clock() + 5 * SECOND) from None
        if alive:
            return ProbeResult("alive")
        if not tasks or len(tasks) < len(seats):
            return ProbeResult("unknown")
        return ProbeResult("exited", _last_words(tasks[0], seats[0]))

    async def release(self, seat_id: str) -> Placement | None:
        """For a task that has stopped: returns its run, or else gives up the seat."""
        while (seat := await self.seats.get(seat_id)) and not seat.run:
            await self.seats.remove(seat)
        return seat.run if seat else None

    async def tend(self, is_live: Callable[[Placement], Awaitable[bool]]) -> None:
        """Stops the tasks that nothing needs, and starts spares. Raises Busy and LaunchError."""
        tasks = await self.cluster.running()  # First, so that each one's seat is written by now.
        listed, kept = {task.get("startedBy") for task in tasks}, []
        for seat in await self.seats.all():
            if seat.run:
                is_needed = await is_live(seat.run)
            else:
                is_up = seat.id in listed or self.clock() < seat.made_at + _LISTED_WITHIN
                is_needed = is_up and seat.definition == self.cluster.definition
            if is_needed or not await self.seats.remove(seat):
                kept.append(seat)
        wanted = self._spares_wanted(kept)
        for index, seat in enumerate(self._spares(kept)):
            # A surplus one gets another round, in which the next stage may come for it.
            if (index >= wanted) != seat.is_surplus:
                await self.seats.save(replace(seat, is_surplus=index >= wanted))
            elif seat.is_surplus and await self.seats.remove(seat):
                kept.remove(seat)
        for task in tasks:
            if task.get("startedBy") not in {seat.id for seat in kept}:
                log("info", "stopping a task that has no run", task=task["taskArn"])
                await self.cluster.stop(task["taskArn"], "It has no run.")
        if wanted:
            await self._fill()


def _seats_of(run: Placement, seats: list[Seat]) -> list[Seat]:
    return [seat for seat in seats if seat.run and seat.run.run_id == run.run_id]


def _last_words(task: Json, seat: Seat) -> Finish | None:
    """Where it is plain that the issue is not to blame."""
    reasons = (task.get("stoppedReason"), *(c.get("reason") for c in task.get("containers", ())))
    cause = f"its task stopped: {'; '.join(filter(None, reasons))}"
    if task.get("stopCode") in ("SpotInterruption", "TerminationNotice"):
        return Finish(failure=Failure("interrupted", cause))
    return None if seat.claimant else Finish(failure=Failure("launch_failed", cause))
