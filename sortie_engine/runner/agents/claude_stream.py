"""Makes sense of what Claude Code prints."""

from typing import Any

from sortie_engine.protocol import TOOL_SERVER, Usage
from sortie_engine.runner.agents import failures
from sortie_engine.runner.agents.port import Json
from sortie_engine.runner.agents.tool_calls import ToolCalls
from sortie_engine.runner.agents.usage import by_model, since, uncovered
from sortie_engine.runner.agents.values import count, dollars, label, session_id
from sortie_engine.runner.failure import RunFailed
from sortie_engine.runner.journal import Journal

_LOGIN = "Set ANTHROPIC_API_KEY, or log in with `claude`"
_STATUS_OF_ERROR = {"authentication_failed": 401, "billing_error": 429, "rate_limit": 429}
_API_COUNTS = "input_tokens output_tokens cache_read_input_tokens cache_creation_input_tokens"
_OWN_COUNTS = "inputTokens outputTokens cacheReadInputTokens cacheCreationInputTokens"


class Stream:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._settled: list[Usage] = []
        self._unsettled: list[Usage] = []  # Until a result has the true figures.
        self._counted: dict[str, Usage] = {}  # Each block of a message gives its usage so far.
        self.tools = ToolCalls(journal)
        self._is_answering = self._was_prompted = False
        self._api_error, self._resets_at = "", 0
        self._last_message_id = ""

    def begin_turn(self) -> None:
        self._was_prompted, self._is_answering, self._api_error = True, False, ""

    def end_turn(self) -> None:
        self._was_prompted = self._is_answering = False

    def take(self, message: Json) -> bool:
        """Whether the main agent has finished an answer in this turn. Raises RunFailed."""
        match message:
            case {"type": "system", "subtype": "init", "mcp_servers": list(servers)}:
                if "session_id" in message:
                    self._journal.session_id = session_id(message["session_id"])
                ours = [s for s in servers if isinstance(s, dict) and s.get("name") == TOOL_SERVER]
                if not ours or ours[0].get("status") not in ("connected", "pending"):
                    raise failures.no_tools()
            case {"type": "system", "subtype": "api_retry", "error_status": 401}:
                raise failures.login_refused("401", _LOGIN)  # It would retry for minutes.
            case {"type": "system", "subtype": "api_retry", "error_status": 429}:
                attempt, wait_ms = (
                    count(message.get(key)) for key in ("attempt", "retry_delay_ms")
                )
                failures.raise_if_limit_lasts("429", attempt, wait_ms, self._resets_at)
            case {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected"} as limit}:
                self._resets_at = 1000 * count(limit.get("resetsAt"))
            case {"type": "user", "isReplay": True}:
                self._is_answering = self._was_prompted
            case {"type": "user", "message": {"content": list(blocks)}}:
                for block in blocks:
                    self._tool_result(block)
            case {"type": "assistant", "error": str(cause)}:
                self._api_error = cause
            case {"type": "assistant", "message": dict(answer)}:
                self._assistant(answer, is_main=not message.get("parent_tool_use_id"))
            case {"type": "result"}:
                return self._result(message)
        return False

    def _assistant(self, answer: Json, *, is_main: bool) -> None:
        if self._is_answering:
            self._journal.note_prompt_received()
        if isinstance(usage := answer.get("usage"), dict):
            self._count(str(answer.get("id")), _usage(answer.get("model"), usage, _API_COUNTS))
        for block in content if isinstance(content := answer.get("content"), list) else ():
            match block:
                case {"type": "text", "text": str(text)}:
                    self._journal.note("message", text)
                    if is_main and self._is_answering:
                        self._keep_text(str(answer.get("id")), text)
                case {"type": "tool_use", "id": str(call), "name": str(name)}:
                    self.tools.begin(call, name, block.get("input"))

    def _keep_text(self, message_id: str, text: str) -> None:
        """Each block of a message is printed by itself, under the message's id."""
        if message_id == self._last_message_id and self._journal.last_message:
            text = f"{self._journal.last_message}\n\n{text}"
        self._last_message_id, self._journal.last_message = message_id, text

    def _tool_result(self, block: Any) -> None:
        match block:
            case {"type": "tool_result", "tool_use_id": str(call)}:
                self.tools.end(call, block.get("content"), failed=bool(block.get("is_error")))

    def _result(self, result: Json) -> bool:
        self._settle_usage(result)
        if result.get("startup_failure_reason") == "resume_target_not_found":
            raise failures.session_lost()
        # It can claim both.
        is_error = result.get("is_error") or result.get("subtype") != "success"
        if not self._is_answering and not (is_error and self._was_prompted):
            return False  # A background command has set it off between turns.
        if result.get("permission_denials"):
            self._journal.note(
                "warn", "the agent was refused a tool; see claude-code.allowed_tools"
            )
        if result.get("stop_reason") == "refusal":
            raise RunFailed("turn_refused", "the model refused the task")
        if is_error:
            raise self._failure(result)
        return True

    def _failure(self, result: Json) -> RunFailed:
        said = str(result.get("result") or result.get("errors") or result.get("subtype"))
        if result.get("terminal_reason") == "prompt_too_long":
            return RunFailed("turn_token_limit", said)
        status = _STATUS_OF_ERROR.get(self._api_error) or result.get("api_error_status")
        return failures.of_status(status, said, _LOGIN, self._resets_at)

    def _settle_usage(self, result: Json) -> None:
        # `modelUsage` and `total_cost_usd` cover the whole session, earlier runs included.
        match result:
            case {"model_usage_since_last_result": dict(models)}:
                billed = [_usage(model, usage, _OWN_COUNTS) for model, usage in models.items()]
            case {"usage": dict(usage)} if count(usage.get("output_tokens")):
                model = next((entry.model for entry in self._unsettled), "")
                billed = [_usage(model, usage, _API_COUNTS)]
            case _:
                return
        self._settled += billed
        self._unsettled = uncovered(self._unsettled, billed)
        self._report_usage()

    def _count(self, request: str, total: Usage) -> None:
        more = since(self._counted.get(request, Usage("")), total)
        if more.input_tokens or more.output_tokens:
            self._counted[request] = total
            self._unsettled.append(more)
            self._report_usage()

    def _report_usage(self) -> None:
        self._journal.set_usage(by_model([*self._settled, *self._unsettled]))


def _usage(model: object, usage: Json, names: str) -> Usage:
    fresh, output, read, written = (count(usage.get(name)) for name in names.split())
    cost = dollars(usage.get("costUSD"))
    return Usage(label(model), fresh + read + written, output, read, written, cost)
