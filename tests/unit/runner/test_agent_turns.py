"""The orders of events that a real program shows too rarely to test."""

import asyncio

import pytest

from sortie_engine.runner.agents.tool_calls import ToolCalls
from sortie_engine.runner.agents.turns import Turns
from sortie_engine.runner.clock import AwakeClock
from sortie_engine.runner.failure import RunFailed
from sortie_engine.runner.journal import Journal
from sortie_engine.runner.process.children import by_content_length, by_line


async def send():
    pass


async def steered_turn():
    turns = Turns()
    turn = asyncio.create_task(turns.run(send()))
    await asyncio.sleep(0)
    turns.taken()
    steering = asyncio.create_task(turns.steer(send))
    await asyncio.sleep(0)
    return turns, turn, steering


async def test_an_answer_that_crosses_a_comment_does_not_end_the_turn():
    turns, turn, steering = await steered_turn()
    turns.idle()
    turns.taken()
    assert await steering is True
    assert turns.is_running is True
    turns.idle()
    await turn


async def test_a_comment_that_a_failed_turn_never_took_up_is_handed_back():
    turns, turn, steering = await steered_turn()
    turns.fail(RunFailed("usage_limit", "the cause"))
    turns.fail(RunFailed("port_exit", "what followed"))
    assert await steering is False
    with pytest.raises(RunFailed, match="the cause"):
        await turn


async def test_an_exit_right_after_the_answer_fails_only_the_next_turn():
    turns, turn, _ = await steered_turn()
    turns.end()
    turns.fail(RunFailed("port_exit", "it exited"))
    await turn
    with pytest.raises(RunFailed, match="it exited"):
        await turns.run(send())


def test_a_call_is_in_flight_once_and_no_longer_than_its_turn():
    tools = ToolCalls(journal := Journal(AwakeClock()))
    for call in ("a", "a", "b"):
        tools.begin(call, "shell", "make")
    assert journal.tools_in_flight == 2
    tools.end_turn()
    assert journal.tools_in_flight == 0
    tools.begin("c", "shell", "make")
    tools.end("a", "late", failed=False)
    assert journal.tools_in_flight == 1


@pytest.mark.parametrize(
    ("framing", "stream"),
    [
        (by_line, "é\n{}\n"),
        (by_content_length, "noise\nContent-Length: 2\r\n\r\néContent-Length: 2\r\nA: b\r\n\r\n{}"),
    ],
)
def test_messages_are_whole_however_their_bytes_arrive(framing, stream):
    buffer, found = bytearray(), []
    for byte in stream.encode():
        buffer.append(byte)
        found.append(framing(buffer, len(buffer) - 1))
    assert [message.decode() for message in found if message] == ["é", "{}"]
    assert buffer == b""
