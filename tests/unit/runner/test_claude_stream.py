"""The parser, on output recorded from the real program."""

import json
from pathlib import Path

import pytest

from sortie_engine.protocol import Usage
from sortie_engine.runner.agents.claude_stream import Stream
from sortie_engine.runner.clock import AwakeClock
from sortie_engine.runner.failure import RunFailed
from sortie_engine.runner.journal import Journal


def replay(name, skip=lambda message: False):
    lines = (
        (Path(__file__).parents[2] / f"data/claude/claude-{name}.jsonl").read_bytes().splitlines()
    )
    stream = Stream(journal := Journal(AwakeClock()))
    stream.begin_turn()
    stream.take({"type": "user", "isReplay": True})
    messages = (m for m in map(json.loads, lines) if m.get("subtype") != "init" and not skip(m))
    return sum(map(stream.take, messages)), journal.report()


def test_a_turn_ends_once_with_the_figures_of_its_result():
    endings, progress = replay("turn")
    assert endings == 1
    assert progress.usage == (Usage("claude-opus-5-6", 420, 60, 120, 0, 0.002424),)
    assert [event.kind for event in progress.events] == ["tool_call", "tool_result"] * 2 + [
        "message"
    ]


def test_a_resumed_session_counts_only_this_runs_usage():
    assert replay("resume")[1].usage == (Usage("claude-opus-5-6", 140, 20, 40, 0, 0.000808),)


def test_an_answer_set_off_by_a_background_command_is_part_of_the_turn():
    endings, progress = replay("background-task")
    assert endings == 2
    assert progress.usage[0].output_tokens == 60


def test_an_answer_between_turns_is_paid_for_but_ends_nothing():
    stream = Stream(journal := Journal(AwakeClock()))
    stream.begin_turn()
    stream.take({"type": "user", "isReplay": True})
    stream.end_turn()
    assert not stream.take({"type": "result", "subtype": "success", "usage": {"output_tokens": 9}})
    assert journal.report().usage[0].output_tokens == 9


def test_the_last_message_is_all_the_text_of_the_main_agents_latest_one():
    stream = Stream(journal := Journal(AwakeClock()))
    stream.begin_turn()
    stream.take({"type": "user", "isReplay": True})
    for message_id, parent, block in (
        ("a", None, {"type": "text", "text": "earlier"}),
        ("b", None, {"type": "text", "text": "one"}),
        ("b", None, {"type": "thinking", "thinking": "hm"}),
        ("c", "toolu_1", {"type": "text", "text": "from a sub-agent"}),
        ("b", None, {"type": "text", "text": "two"}),
    ):
        answer = {"id": message_id, "content": [block]}
        stream.take({"type": "assistant", "message": answer, "parent_tool_use_id": parent})
    assert journal.last_message == "one\n\ntwo"


def test_a_request_counts_once_with_the_highest_figure_of_its_blocks():
    stream = Stream(journal := Journal(AwakeClock()))
    for output in (1, 900, 1, 900):
        request = {"id": "a", "model": "m", "usage": {"input_tokens": 100, "output_tokens": output}}
        stream.take({"type": "assistant", "message": request})
    assert journal.report().usage == (Usage("m", 100, 900),)


def test_a_request_that_a_result_leaves_out_counts_until_a_later_one_has_it():
    stream = Stream(journal := Journal(AwakeClock()))
    for number in (1, 2):
        request = {"id": number, "model": "m", "usage": {"input_tokens": 100}}
        stream.take({"type": "assistant", "message": request})
    bill = {"m[1m]": {"inputTokens": 100, "costUSD": 1}}
    stream.take(result := {"type": "result", "model_usage_since_last_result": bill})
    assert journal.report().usage == (Usage("m[1m]", 100, cost_usd=1), Usage("m", 100))
    stream.take(result)
    assert journal.report().usage == (Usage("m[1m]", 200, cost_usd=2),)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("401", "credential_refused"),
        ("429", "usage_limit"),
        ("max-turns", "allowance_spent"),
        ("resume-missing", "session_lost"),
    ],
)
def test_a_failed_result_is_sorted_by_what_to_do_next(name, kind):
    with pytest.raises(RunFailed) as raised:
        replay(name, skip=lambda message: message.get("subtype") == "api_retry")
    assert raised.value.failure.kind == kind


def test_a_run_whose_tools_did_not_connect_fails():
    init = {
        "type": "system",
        "subtype": "init",
        "mcp_servers": [{"name": "sortie-tools", "status": "failed"}],
    }
    with pytest.raises(RunFailed, match="did not connect"):
        Stream(Journal(AwakeClock())).take(init)


def test_only_a_brief_limit_is_sat_out():
    stream = Stream(Journal(AwakeClock()))
    retry = {"type": "system", "subtype": "api_retry", "error_status": 429}
    assert not stream.take(retry | {"attempt": 3, "retry_delay_ms": 20_000})
    for attempt, wait_ms in ((4, 4000), (1, 90_000)):
        with pytest.raises(RunFailed) as raised:
            stream.take(retry | {"attempt": attempt, "retry_delay_ms": wait_ms})
        assert raised.value.failure.kind == "usage_limit"


def test_an_older_versions_cost_and_lost_session_are_understood():
    """Version 2.1.300 gives only the totals of the session, which began before this run."""
    stream = Stream(journal := Journal(AwakeClock()))
    stream.begin_process(is_resumed=True)
    for answers in (3, 4):
        totals = {"m": {"inputTokens": 100 * answers, "outputTokens": 20 * answers}}
        usage = {"input_tokens": 100, "output_tokens": 20}
        stream.take(
            {"type": "result", "usage": usage, "modelUsage": totals, "total_cost_usd": answers}
        )
    assert journal.report().usage[0].cost_usd == pytest.approx(2)
    with pytest.raises(RunFailed) as raised:
        stream.take({"type": "result", "errors": ["No conversation found with session ID: 1"]})
    assert raised.value.failure.kind == "session_lost"
