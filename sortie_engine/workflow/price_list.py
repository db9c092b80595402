"""Reads a price list in LiteLLM's format."""

import json

from sortie_engine.workflow.settings.service import Rates

_COLUMNS = {
    "input_per_mtok": "input_cost_per_token",
    "output_per_mtok": "output_cost_per_token",
    "cache_read_per_mtok": "cache_read_input_token_cost",
    "cache_write_per_mtok": "cache_creation_input_token_cost",
}


def parse_price_list(data: bytes) -> dict[str, Rates]:
    """The rates of each model that has both an input and an output price. Raises ValueError."""
    try:
        entries, prices = json.loads(data, parse_int=float), {}
    except RecursionError:
        raise ValueError("it is nested too deeply.") from None
    for model, entry in entries.items() if isinstance(entries, dict) else ():
        rates = {
            ours: entry[theirs] * 1e6
            for ours, theirs in _COLUMNS.items()
            if isinstance(entry, dict) and isinstance(entry.get(theirs), float)
        }
        if "input_per_mtok" in rates and "output_per_mtok" in rates:
            prices[model] = Rates(**rates)
    if not prices:
        raise ValueError("no model in it has input_cost_per_token and output_cost_per_token.")
    return prices
