"""Replay a failure with `make test ARGS="tests/simulation --seeds N"`."""

from dataclasses import replace

import pytest

from sortie_engine.control.effects import perform
from sortie_engine.control.ports.store import ANY
from sortie_engine.control.reconcile import facts
from sortie_engine.control.storage import transaction
from sortie_engine.core.events import Done
from tests.simulation.world import SETTINGS, WITH_LARGER_WORK, WITH_PULL_REQUESTS, World
from tests.support.workflows import workflow as load_workflow

_SEEDS_A_TEST = 25


def pytest_generate_tests(metafunc):
    if "seeds" in metafunc.fixturenames:
        first, _, end = metafunc.config.getoption("seeds").partition(":")
        every = range(int(first), int(end or int(first) + 1))
        batches = [every[at : at + _SEEDS_A_TEST] for at in range(0, len(every), _SEEDS_A_TEST)]
        metafunc.parametrize("seeds", batches, ids=lambda batch: f"{batch.start}:{batch.stop}")


@pytest.fixture(scope="module")
def workflow(tmp_path_factory):
    return load_workflow(tmp_path_factory.mktemp("simulation"), **SETTINGS)


@pytest.fixture(scope="module")
def with_pull_requests(tmp_path_factory):
    return load_workflow(tmp_path_factory.mktemp("simulation"), **WITH_PULL_REQUESTS)


@pytest.fixture(scope="module")
def with_larger_work(tmp_path_factory):
    return load_workflow(tmp_path_factory.mktemp("simulation"), **WITH_LARGER_WORK)


def test_the_promises_hold_under_faults_and_everything_settles(
    workflow, with_pull_requests, with_larger_work, seeds
):
    for seed in seeds:
        world = World((workflow, with_pull_requests, with_larger_work)[seed % 3], seed)
        if broken := world.run():
            print(*(f"{at:8.2f} {' '.join(map(str, what))}" for at, *what in world.story), sep="\n")
            pytest.fail(f"seed {seed}, {broken[0]}", pytrace=False)


@pytest.mark.parametrize("jump_s", [-240, 25, 240])
def test_the_promises_hold_when_the_services_clock_jumps(workflow, jump_s):
    worlds = {seed: World(workflow, seed, clock_jump=jump_s * 1000) for seed in range(20)}
    assert {seed: broken for seed, world in worlds.items() if (broken := world.run())} == {}


@pytest.mark.parametrize("base", [SETTINGS, WITH_PULL_REQUESTS], ids=["tickets", "pull requests"])
def test_sortie_and_another_program_stop_answering_each_other(tmp_path, base):
    without_budget = base | {"agent": base["agent"] | {"max_tokens": 0}}
    workflow = load_workflow(tmp_path, **without_budget)
    for seed in range(6):
        world = World(workflow, seed, has_parrot=True)
        assert not [broken for broken in world.run() if " 8: " not in broken], seed


def test_a_seed_replays_exactly(workflow):
    worlds = [World(workflow, seed=7), World(workflow, seed=7)]
    for world in worlds:
        world.run()
    assert worlds[0].story == worlds[1].story
    assert len(worlds[0].story) > 20


def without_the_guard_on_slots(monkeypatch):
    changes = transaction.mutations

    def unguarded(*arguments):
        return [
            replace(c, if_version=ANY) if c.key.name == "starts" else c for c in changes(*arguments)
        ]

    monkeypatch.setattr(transaction, "mutations", unguarded)


def without_checking_for_a_late_slot(monkeypatch):
    read = facts.read_capacity

    async def trusting(*arguments, **options):
        return replace(await read(*arguments, **options), unseen="")

    monkeypatch.setattr(facts, "read_capacity", trusting)


def without_looking_for_an_earlier_comment(monkeypatch):
    async def none(*_):
        return ""

    monkeypatch.setattr(perform, "_earlier_comment", none)


def without_yielding_to_a_move(monkeypatch):
    async def blindly(context, record, effect, move):
        issue = await context.tracker.issue(record.issue_id)
        await context.tracker.set_label(issue.id, move.state, True)
        return Done()

    monkeypatch.setattr(perform, "_move", blindly)


@pytest.mark.parametrize(
    ("remove", "complaint"),
    [
        (without_the_guard_on_slots, "too many slots"),
        (without_checking_for_a_late_slot, "too many slots"),
        (without_looking_for_an_earlier_comment, "a comment twice"),
        (without_yielding_to_a_move, "was overwritten"),
    ],
)
def test_the_simulation_notices_a_missing_safeguard(workflow, monkeypatch, remove, complaint):
    remove(monkeypatch)
    caught = (seed for seed in range(300) if complaint in "".join(World(workflow, seed).run()))
    seed = next(caught, None)
    print(f"caught by seed {seed}")
    assert seed is not None
