"""What the engine relies on in every launcher: local, SSH with a real sshd, and a fake of ECS."""

import asyncio
import secrets

import pytest

from sortie_engine.control.ports.launcher import LaunchError
from tests.support.launch_sites import EcsSite, LocalSite, SshSite
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(400)  # The first test to use a host installs Sortie there.


@pytest.fixture(params=["local", "ssh", "ecs"])
def place(request, tmp_path, monkeypatch):
    run_id = secrets.token_hex(8)  # Processes are found by it, so no two tests may share one.
    match request.param:
        case "local":
            made = LocalSite(tmp_path, run_id)
        case "ssh":
            made = SshSite(tmp_path, run_id, request.getfixturevalue("fleet"), monkeypatch)
        case "ecs":
            made = EcsSite(tmp_path, run_id, monkeypatch)
    with made:
        yield made


@pytest.fixture
async def launcher(place):
    async with place.open() as opened:
        yield opened


async def start(launcher, place):
    """Returns the time allowed for the claim, once the runner is up."""
    claim_within = await launcher.start(place.run, "token")
    await asyncio.to_thread(until, place.runners_started)
    return claim_within


async def answer(launcher, place):
    return (await launcher.probe(place.run, kill=False)).answer


async def once_exited(launcher, place, kill=False):
    async with asyncio.timeout(30):
        while (result := await launcher.probe(place.run, kill=kill)).answer != "exited":
            await asyncio.sleep(0.02)
    return result


async def test_a_started_runner_is_alive_until_it_exits(launcher, place):
    assert await start(launcher, place) > 0
    assert await answer(launcher, place) == "alive"
    await asyncio.to_thread(place.let_runner_exit)
    assert (await once_exited(launcher, place)).undelivered_report is None
    assert await answer(launcher, place) == "exited"


async def test_a_repeated_start_gives_no_second_runner(launcher, place):
    await start(launcher, place)
    await start(launcher, place)
    await asyncio.sleep(1)  # Time for a second runner to show itself.
    assert place.runners_started() == 1
    assert await answer(launcher, place) == "alive"


async def test_a_kill_ends_the_runner_and_may_be_repeated(launcher, place):
    await start(launcher, place)
    await launcher.probe(place.run, kill=True)
    await once_exited(launcher, place)
    assert (await launcher.probe(place.run, kill=True)).answer == "exited"


async def test_a_probe_brings_the_report_that_was_not_delivered(launcher, place):
    await start(launcher, place)
    place.end_runner_unheard()
    report = (await once_exited(launcher, place)).undelivered_report
    assert report.failure.kind == place.failure_reported
    # The service may fail before it commits the answer, and then asks again.
    assert (await launcher.probe(place.run, kill=False)).undelivered_report == report


async def test_after_a_restart_a_new_launcher_finds_the_runner_and_can_kill_it(place):
    async with place.open() as earlier:
        await start(earlier, place)
    async with place.open() as later:
        assert await answer(later, place) == "alive"
        await start(later, place)
        await asyncio.sleep(1)
        assert place.runners_started() == 1
        await once_exited(later, place, kill=True)  # A slow second runner may follow the first.


async def test_a_launch_that_cannot_work_says_why_and_asks_for_no_retry(launcher, place):
    place.break_launching()
    with pytest.raises(LaunchError, match=place.fault_named) as caught:
        await launcher.start(place.run, "token")
    assert not caught.value.retry_at
    assert place.runners_started() == 0
    assert await answer(launcher, place) != "alive"


@pytest.mark.parametrize("place", ["local"], indirect=True)
async def test_a_frozen_fork_server_does_not_hold_up_the_service(launcher, place):
    async def fill_its_pipe():
        for _ in range(1000):
            await launcher.start(place.run, "token" * 500)

    (frozen,) = place.fork_servers()
    frozen.suspend()
    with pytest.raises(LaunchError, match="has stopped reading"):
        await fill_its_pipe()
    await start(launcher, place)
