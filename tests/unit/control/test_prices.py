import json

import pytest

from sortie_engine.control.prices import Prices
from sortie_engine.protocol import Usage
from tests.fakes.server import Inbox, Reply
from tests.support.workflows import workflow

LIST = {"m": {"input_cost_per_token": 2e-6, "output_cost_per_token": 4e-6}, "note": "x"}
RATES = {"input_per_mtok": 1, "output_per_mtok": 10, "cache_read_per_mtok": 0.1}


async def cost(flow, model="m", cost_usd=None):
    await (prices := Prices()).refresh(flow, now=0)
    spend = prices.spend(
        [Usage(model, 1_000_000, 100_000, 500_000, 0, cost_usd)], "mock", flow.config
    )
    return spend.micro_usd / 1e6 if spend.is_priced else None


@pytest.mark.parametrize(
    ("settings", "model", "own", "expected"),
    [
        ({"token_rates": {"m": RATES}}, "m", 7.0, 7.0),
        ({"token_rates": {"m": RATES}}, "m", None, 1.55),
        ({"token_rates": {"mock": RATES, "m": {"output_per_mtok": 20}}}, "m", None, 2.55),
        ({}, "claude-sonnet-4-5", None, 3.15),
        ({"price_table": {"embedded": False}}, "claude-sonnet-4-5", None, None),
        ({}, "m", None, None),
        ({"price_table": {"replace_file": "prices.json"}}, "m", None, 2.4),
    ],
)
async def test_the_agents_figure_then_token_rates_then_a_list(
    tmp_path, settings, model, own, expected
):
    (tmp_path / "prices.json").write_text(json.dumps(LIST))
    assert await cost(workflow(tmp_path, **settings), model, own) == expected


@pytest.mark.parametrize(("fetch", "expected"), [(True, 2.4), (False, None)])
async def test_a_list_is_downloaded_only_when_asked_for(tmp_path, fetch, expected):
    with Inbox(Reply(body=LIST)) as host:
        assert (
            await cost(workflow(tmp_path, price_table={"fetch": fetch, "fetch_url": host.url}))
            == expected
        )


async def test_a_download_past_the_limit_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr("sortie_engine.control.prices.PRICE_LIST_MAX_BYTES", 10)
    with Inbox(Reply(body=LIST)) as host:
        assert await cost(workflow(tmp_path, price_table={"replace_url": host.url})) is None
