"""Counts what Claude Code uses: request by request, until a result has the true figures."""

from dataclasses import replace

from sortie_engine.protocol import Usage
from sortie_engine.runner.agents.port import Json
from sortie_engine.runner.agents.usage import by_model, since, uncovered
from sortie_engine.runner.agents.values import count, dollars, label
from sortie_engine.runner.journal import Journal

_API_COUNTS = "input_tokens output_tokens cache_read_input_tokens cache_creation_input_tokens"
_OWN_COUNTS = "inputTokens outputTokens cacheReadInputTokens cacheCreationInputTokens"


class Meter:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._settled: list[Usage] = []
        self._unsettled: list[Usage] = []
        self._counted: dict[str, Usage] = {}  # Each block of a message gives its usage so far.
        self.session_cost: float | None = 0  # At the last result. None if earlier runs add to it.

    def count(self, answer: Json) -> None:
        """Takes a model's message, or a part of one."""
        if isinstance(usage := answer.get("usage"), dict):
            request, total = str(answer.get("id")), _usage(answer.get("model"), usage, _API_COUNTS)
            more = since(self._counted.get(request, Usage("")), total)
            if more.input_tokens or more.output_tokens:
                self._counted[request] = total
                self._unsettled.append(more)
                self._report()

    def settle(self, result: Json) -> None:
        # `modelUsage` and `total_cost_usd` cover the whole session, earlier runs included.
        match result:
            case {"model_usage_since_last_result": dict(models)}:
                billed = [_usage(model, usage, _OWN_COUNTS) for model, usage in models.items()]
            case {"usage": dict(usage)} if count(usage.get("output_tokens")):  # An older version.
                model = next((entry.model for entry in self._unsettled), "")
                used = _usage(model, usage, _API_COUNTS)
                billed = [replace(used, cost_usd=self._cost_of(used, result))]
            case _:
                return
        self.session_cost = dollars(result.get("total_cost_usd"))
        self._settled += billed
        self._unsettled = uncovered(self._unsettled, billed)
        self._report()

    def _cost_of(self, used: Usage, result: Json) -> float | None:
        if (total := dollars(result.get("total_cost_usd"))) is None:
            return None
        if self.session_cost is not None:
            return max(total - self.session_cost, 0)
        models = (result.get("modelUsage") or {}).items()
        whole = sum(_weight(_usage(model, usage, _OWN_COUNTS)) for model, usage in models)
        return total * min(_weight(used) / whole, 1) if whole else None

    def _report(self) -> None:
        self._journal.set_usage(by_model([*self._settled, *self._unsettled]))


def _weight(usage: Usage) -> float:
    """The tokens, by the ratios among Anthropic's prices."""
    cache = 0.25 * usage.cache_write_tokens - 0.9 * usage.cache_read_tokens
    return usage.input_tokens + cache + 5 * usage.output_tokens


def _usage(model: object, usage: Json, names: str) -> Usage:
    fresh, output, read, written = (count(usage.get(name)) for name in names.split())
    cost = dollars(usage.get("costUSD"))
    return Usage(label(model), fresh + read + written, output, read, written, cost)
