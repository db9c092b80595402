"""The units of work. Each is safe to run at any time, any number of times, on any instance."""

from typing import Literal, NamedTuple, Protocol

from sortie_engine.core.effects import heads
from sortie_engine.core.record import Record
from sortie_engine.core.times import Millis

TaskKind = Literal["read", "tick", "effects", "admit", "sweep", "pull", "topic"]


class Task(NamedTuple):
    workflow: str
    kind: TaskKind
    issue_id: str = ""  # For "topic", the topic.
    detail: str = ""  # The lane of effects, or "full" for a sweep that lists everything.


class Waker(Protocol):
    """Makes work prompt. The store says what is due, so a call that is lost only delays it."""

    def wake(self, task: Task) -> None: ...

    def wake_at(self, at: Millis) -> None: ...


class NoWaker:
    """For commands that look at the store while a service, if any, does the work."""

    def wake(self, task: Task) -> None:
        pass

    def wake_at(self, at: Millis) -> None:
        pass


def due_tasks(record: Record, now: Millis) -> list[Task]:
    lanes = [effect.lane for effect in heads(record.outbox) if effect.due_at <= now]
    tasks = [Task(record.workflow, "effects", record.issue_id, lane) for lane in sorted(lanes)]
    if record.read_at is not None and record.read_at <= now:
        tasks.append(Task(record.workflow, "read", record.issue_id))
    if record.watch and record.watch.read_at is not None and record.watch.read_at <= now:
        tasks.append(Task(record.workflow, "pull", record.issue_id))
    return tasks
