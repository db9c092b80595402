"""`sortie stats`"""

import click

from sortie_engine.cli.operator import Ask, operator_command, print_json
from sortie_engine.cli.terminal import dollars, heading, say, table
from sortie_engine.control.storage.rollups import DIMENSIONS
from sortie_engine.core.times import duration_text


@operator_command
@click.option("--since", default="", help="A date, an RFC 3339 time, or an age such as 24h or 7d.")
@click.option("--until", default="", help="The same.")
async def stats(ask: Ask, as_json: bool, since: str, until: str) -> None:
    """Sum up the runs that have ended."""
    total = await ask("statistics", since=since, until=until)
    if as_json:
        print_json(total)
        return
    if not total["runs"]:
        say("No run ended in that time.")
        return
    p50, p95 = (duration_text(round(total[f"p{n}_duration_seconds"] * 1000)) for n in (50, 95))
    cost = dollars(total["estimated_cost_usd"])
    say(f"{total['runs']:,} runs, {total['success_rate']:.0%} succeeded, {cost}", bold=True)
    say(f"Duration: median {p50}, p95 {p95}")
    say(f"Turns: {total['turns']:,}. Tokens: {total['tokens']:,}")
    for name in (name for name in (*DIMENSIONS, "chain") if any(total[f"by_{name}"])):
        heading(f"By {name}")
        rows = [
            (
                value or "-",
                f"{g['runs']:,}",
                f"{g['success_rate']:.0%}",
                f"{g['tokens']:,}",
                dollars(g["estimated_cost_usd"]),
            )
            for value, g in total[f"by_{name}"].items()
        ]
        table((name, "runs", "succeeded", "tokens", "cost"), rows)
