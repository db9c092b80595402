"""What an invocation leaves for later ones. The store has it all; a message makes it prompt."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass

from sortie_engine import aws
from sortie_engine.control.queue.tasks import Task
from sortie_engine.core.times import SECOND, Millis
from sortie_engine.logs import log
from sortie_engine.protocol import encode

HORIZON = 70 * SECOND  # The schedule fires every minute, and takes up what lies beyond this.
_HOPS_MAX = 12  # Lambda drops the sixteenth invocation of a chain. The schedule starts new ones.


@dataclass(frozen=True, slots=True)
class Message:
    tasks: tuple[Task, ...] = ()
    watch_until: Millis = 0  # Asks for the timers to be fired until then.
    hops: int = 0


class SqsWaker:
    """The Waker. It only takes notes, since nothing can run once the handler has returned."""

    def __init__(self, queue_url: str, clock: Callable[[], Millis]) -> None:
        self._queue_url, self._clock = queue_url, clock
        self.tasks: dict[Task, None] = {}
        self.times: list[Millis] = []
        self.changed = asyncio.Event()

    def wake(self, task: Task) -> None:
        self.tasks[task] = None
        self.changed.set()

    def wake_at(self, at: Millis) -> None:
        if at <= self._clock() + HORIZON:
            self.times.append(at)

    def flush(self, hops: int = 0) -> None:
        """Sends what has been noted, in one call."""
        tasks, times, self.tasks, self.times = self.tasks, self.times, {}, []
        delays = {Message(tuple(tasks), hops=hops + 1): 0} if tasks else {}
        if times:
            wait_s = math.ceil((min(times) - self._clock()) / SECOND)
            delays[Message(watch_until=max(times), hops=hops + 1)] = max(wait_s, 0)
        if not delays or hops >= _HOPS_MAX:
            return
        entries = [
            {"Id": str(index), "MessageBody": encode(message).decode(), "DelaySeconds": delay}
            for index, (message, delay) in enumerate(delays.items())
        ]
        try:
            sent = aws.client("sqs").send_message_batch(QueueUrl=self._queue_url, Entries=entries)
            failed = sent.get("Failed")
        except aws.FAULTS as fault:
            failed = fault
        if failed:
            log("warn", "queue unavailable, so work waits for the schedule", error=str(failed))
