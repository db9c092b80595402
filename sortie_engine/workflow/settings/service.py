"""The blocks about the service as a whole: its limits, address, upkeep and prices."""

from ipaddress import ip_address
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field

from sortie_engine.workflow.settings.fields import AnyCase, Count, Dollars, Flag, Positive, Section


class Deployment(Section):
    """Limits on all workflows that are served together. The strictest value of each holds."""

    model_config = ConfigDict(extra="forbid")

    max_concurrent_agents: Count = 0
    """Runs at one time."""
    max_daily_cost_usd: Dollars = 0
    """Cost in a UTC day."""
    max_weekly_cost_usd: Dollars = 0
    """Cost in a week, from Monday."""
    max_monthly_cost_usd: Dollars = 0
    """Cost in a month."""


_Url = Annotated[str, Field(pattern=r"^(https?://\S+)?$")]


def _ip_address(host: str) -> str:
    try:
        return str(ip_address(host))
    except ValueError:
        raise ValueError("must be an IP address, such as 127.0.0.1 or 0.0.0.0") from None


class Server(Section):
    """The HTTP server for webhooks, the dashboard and the API."""

    host: Annotated[str, AfterValidator(_ip_address)] = "127.0.0.1"
    """The address to listen on."""
    port: Annotated[Count, Field(le=65535)] = 7678
    """The port to listen on. 0 turns HTTP off."""
    public_url: _Url = ""
    """Where trackers, and runners on other machines, reach the service."""
    token: str = Field("", repr=False)
    """The operator's credential. Default: one is made and kept beside the database."""


class Retention(Section):
    """How many days the store keeps things. A change applies to what is stored after it."""

    transcripts_days: Annotated[Positive, Field(le=36_500)] = 90
    """What agents said and did."""
    deliveries_days: Annotated[Positive, Field(le=36_500)] = 7
    """The notes of webhook deliveries."""
    history_days: Annotated[Positive, Field(le=36_500)] = 365
    """Finished runs. Their daily sums, and what each issue has spent, are kept for good."""


class Logging(Section):
    """The log that Sortie writes to stderr."""

    level: Annotated[Literal["debug", "info", "warn", "error"], AnyCase] = "info"
    """The least severe records to write."""
    format: Annotated[Literal["text", "json"], AnyCase] = "text"
    """`key=value` lines, or one JSON object a line."""


class Rates(Section):
    """US dollars for a million tokens."""

    input_per_mtok: Dollars | None = None
    output_per_mtok: Dollars | None = None
    cache_read_per_mtok: Dollars | None = None
    cache_write_per_mtok: Dollars | None = None


class PriceTable(Section):
    """Where prices come from, for agents that report tokens but no cost."""

    embedded: Flag = True
    """Uses the prices of the genai-prices package."""
    fetch: Flag = False
    """Downloads `fetch_url` at start and daily."""
    fetch_url: _Url = (
        "https://raw.githubusercontent.com/BerriAI/litellm/main/"
        "model_prices_and_context_window.json"
    )
    """A price list in LiteLLM's format."""
    replace_file: str = ""
    """Your own list in that format, used in place of the others."""
    replace_url: _Url = ""
    """The same, downloaded at start and daily."""
