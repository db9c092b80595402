"""What an invocation on Lambda sends to the queue."""

import json

import pytest

from sortie_engine.control.queue.tasks import Task
from sortie_webhooks.serverless.sqs_waker import SqsWaker
from tests.fakes.aws_gateway import Gateway
from tests.fakes.server import Reply
from tests.support.emulators import point_sdk_at

TASK = Task("shop", "read", "1")


@pytest.fixture
def sent(monkeypatch):
    entries = []

    def queue(call):
        entries.extend(call.request["Entries"])
        return Reply(body={"Successful": [], "Failed": []})

    with Gateway() as gateway:
        gateway.services["sqs"] = queue
        point_sdk_at(gateway.url, monkeypatch)
        yield entries


def test_tasks_go_at_once_near_timers_wait_and_far_ones_are_left_to_the_schedule(sent):
    waker = SqsWaker("queue", lambda: 1000)
    waker.wake(TASK)
    for at in (40_000, 10_500, 121_000):
        waker.wake_at(at)
    waker.flush()
    waker.flush()
    now, later = ((entry["DelaySeconds"], json.loads(entry["MessageBody"])) for entry in sent)
    assert now[0] == 0
    assert now[1]["tasks"] == [list(TASK)]
    assert later[0] == 10
    assert later[1]["watch_until"] == 40_000


def test_a_chain_of_messages_ends_before_lambda_would_cut_it(sent):
    waker = SqsWaker("queue", lambda: 0)
    for _ in range(20):
        waker.wake(TASK)
        waker.flush(json.loads(sent[-1]["MessageBody"])["hops"] if sent else 0)
    assert 1 < len(sent) < 15
