"""The ECS launcher against a fake of ECS whose tasks only wait."""

from dataclasses import replace

import pytest

from sortie_engine.control.ports.launcher import LaunchError, Placement
from sortie_engine.control.runners.tokens import Signer
from sortie_engine.core.times import MINUTE
from sortie_engine.launchers.ecs.cluster import Cluster
from sortie_engine.launchers.ecs.launcher import EcsLauncher
from sortie_engine.launchers.ecs.task_records import TaskRecords
from sortie_engine.stores.memory import MemoryStore
from tests.fakes.aws_gateway import Gateway, refusal
from tests.fakes.ecs import ARN, NO_ROOM, FakeEcs
from tests.support.emulators import point_sdk_at

RUN = Placement("shop", "1", "RUN1", "")
CLUSTER = Cluster("c", f"{ARN}:task-definition/f:1", "fargate", ("subnet-1",), ("sg-1",), True)
UPGRADED = replace(CLUSTER, definition=f"{ARN}:task-definition/f:2")


@pytest.fixture
def gateway(monkeypatch):
    with Gateway() as opened:
        point_sdk_at(opened.url, monkeypatch)
        yield opened


@pytest.fixture
def ecs(gateway):
    return gateway.services.setdefault("ecs", FakeEcs())


@pytest.fixture
def launcher(ecs):
    return EcsLauncher(
        CLUSTER, TaskRecords(MemoryStore()), Signer("key"), "https://x", 0, lambda: 1
    )


def live(*runs):
    async def is_live(run):
        return run in runs

    return is_live


async def must_wait(launcher):
    with pytest.raises(LaunchError) as caught:
        await launcher.start(RUN, "")
    assert caught.value.retry_at > launcher.clock()


async def test_throttling_no_room_and_a_lost_answer_mean_wait_and_give_one_task(
    launcher, gateway, ecs
):
    throttled = "Error retrieving security group information: Request limit exceeded."
    quota = "You've reached the limit on the number of vCPUs you can run concurrently"
    disguised = [refusal("InvalidParameterException", text) for text in (throttled, quota)]
    gateway.answer_first("RunTask", *disguised, NO_ROOM)
    for _ in range(3):
        await must_wait(launcher)
    gateway.loses_answer = lambda call: True
    await must_wait(launcher)
    gateway.loses_answer = lambda call: False
    for _ in range(2):
        await launcher.start(RUN, "")
    assert len(ecs.tasks) == 1
    assert (await launcher.probe(RUN, kill=False)).answer == "alive"
    refused, accepted = (gateway.named("RunTask")[n].request["clientToken"] for n in (2, -1))
    assert refused != accepted


async def test_a_bad_parameter_fails_at_once_with_its_message(launcher, gateway):
    gateway.answer_first("RunTask", refusal("InvalidParameterException", "No such subnet-1"))
    with pytest.raises(LaunchError, match="No such subnet-1") as caught:
        await launcher.start(RUN, "")
    assert not caught.value.retry_at


async def test_a_start_that_is_repeated_after_an_upgrade_finds_its_task(launcher, gateway, ecs):
    gateway.loses_answer = lambda call: True
    await must_wait(launcher)
    gateway.loses_answer = lambda call: False
    await replace(launcher, cluster=UPGRADED).start(RUN, "")
    assert [record.arn for record in await launcher.records.all()] == [
        task.arn for task in ecs.tasks
    ]


@pytest.mark.parametrize(
    ("capacity", "where"),
    [
        ("fargate", {"launchType": "FARGATE"}),
        ("ec2", {"launchType": "EC2"}),
        ("spot", {"capacityProviderStrategy": [{"capacityProvider": "FARGATE_SPOT", "weight": 1}]}),
    ],
)
async def test_each_capacity_is_asked_for_in_one_way(launcher, ecs, capacity, where):
    await replace(launcher, cluster=replace(CLUSTER, capacity=capacity)).start(RUN, "")
    request = ecs.tasks[0].request
    assert {
        k: request[k] for k in ("launchType", "capacityProviderStrategy") if k in request
    } == where


@pytest.mark.parametrize(
    ("code", "was_up", "kind"),
    [
        ("SpotInterruption", True, "interrupted"),
        ("TaskFailedToStart", False, "launch_failed"),
        ("EssentialContainerExited", True, None),
    ],
)
async def test_a_stopped_task_says_when_the_issue_is_not_to_blame(
    launcher, ecs, code, was_up, kind
):
    await launcher.start(RUN, "")
    if was_up:
        await launcher.records.claim(RUN.run_id, "runner")
    ecs.stop(ecs.tasks[0], code, "its reason")
    seen = await launcher.probe(RUN, kill=False)
    assert seen.answer == "exited"
    assert (seen.undelivered_report and seen.undelivered_report.failure.kind) == kind
    assert not kind or "its reason" in seen.undelivered_report.failure.message


async def test_a_task_is_gone_only_once_ecs_says_so(launcher, ecs):
    await launcher.start(RUN, "")
    hidden = ecs.tasks.pop()
    assert (await launcher.probe(RUN, kill=False)).answer == "unknown"
    ecs.tasks.append(hidden)
    assert (await launcher.probe(RUN, kill=True)).answer == "alive"
    assert (await launcher.probe(RUN, kill=False)).answer == "exited"


async def test_tasks_with_no_record_or_no_run_are_stopped(launcher, ecs):
    over = replace(RUN, run_id="OVER")
    for run in (RUN, over):
        await launcher.start(run, "")
    await CLUSTER.run("stray", "stray", {})
    await replace(CLUSTER, definition=f"{ARN}:task-definition/other:1").run("theirs", "theirs", {})
    await launcher.reconcile(live(RUN))
    assert [task.request["startedBy"] for task in ecs.running()] == ["RUN1", "theirs"]
    assert [record.id for record in await launcher.records.all()] == ["RUN1"]


async def test_a_warm_runner_takes_one_run_and_is_replaced(launcher, ecs):
    launcher = replace(launcher, warm=2)
    await launcher.reconcile(live())
    waiting = {task.arn for task in ecs.running()}
    await launcher.start(RUN, "")
    (taken,) = (record for record in await launcher.records.all() if record.run)
    assert len(waiting) == 2
    assert taken.arn in waiting
    assert len(ecs.running()) == 3
    assert await launcher.records.claim(taken.id, "first")
    assert not await launcher.records.claim(taken.id, "second")


async def test_a_warm_runner_that_vanished_is_replaced(launcher, ecs):
    launcher = replace(launcher, warm=1)
    await launcher.reconcile(live())
    ecs.tasks.clear()
    await launcher.reconcile(live())
    assert not ecs.tasks  # ECS may only be slow to list it.
    await replace(launcher, clock=lambda: 6 * MINUTE).reconcile(live())
    assert len(ecs.running()) == 1


async def test_a_successor_started_ahead_is_stopped_if_no_run_comes(launcher, ecs):
    await launcher.start(first := replace(RUN, has_successor=True), "")
    counts = []
    for runs in ([first], [first], [], []):
        await launcher.reconcile(live(*runs))
        counts.append(len(ecs.running()))
    assert counts == [2, 2, 1, 0]
