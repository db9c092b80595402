"""A turn ends when the agent is done and no later, checked on each real program."""

import asyncio
import threading
from collections import deque
from dataclasses import replace

import pytest

from sortie_engine.runner.agents import background
from tests.fakes.scripted_model import Step
from tests.support.agent_rig import Rig, assert_paid_for, eventually, in_own_process
from tests.support.programs import (
    PROGRAMS,
    Program,
    codex,
    copilot,
    gemini,
    opencode,
    unprivileged_claude,
)

TASK, RESULT = "Count the spoons", "There are seven spoons"
UNTIL_RELEASED = "touch started; until [ -e released ]; do sleep 0.05; done"
SERVER = "touch started; sleep 600"
IN_BACKGROUND = {
    "claude-code": {"run_in_background": True},
    "codex": {"yield_time_ms": 250},
    "copilot-cli": {"mode": "async"},
    "agent-client-protocol": {"is_background": True},
}


def codex_in_code_mode(url):
    """The default model has sub-agent tools of another design."""
    return replace(codex(url), settings={"model": "gpt-6.3-astra"})


def copilot_with_continues(url):
    return replace(copilot(url), settings={"max_autopilot_continues": 1})


def opencode_with_background_tasks(url):
    program = opencode(url)
    return replace(program, env=program.env | {"OPENCODE_EXPERIMENTAL_BACKGROUND_SUBAGENTS": "1"})


def gemini_with_sub_agents(url):
    program = gemini(url)
    return replace(program, command=[*program.command, "--yolo"])


def mock(_):
    return Program("mock", [], {})


def on(*programs):
    return pytest.mark.parametrize("rig", programs, indirect=True)


with_background_sub_agents = on(
    unprivileged_claude,
    codex,
    codex_in_code_mode,
    copilot,
    copilot_with_continues,
    opencode_with_background_tasks,
)
that_wake_after_a_command = on(unprivileged_claude, copilot, copilot_with_continues)


@pytest.fixture
def rig(request, tmp_path, program_cache):
    rig = Rig(request.param, tmp_path, program_cache)
    yield rig
    rig.close()


def delegate(rig, *steps):
    """The step that starts a sub-agent with this script, in the background if there is one."""
    rig.model.sub_agents[TASK] = deque(steps)
    task = {"description": "count", "prompt": TASK}
    named = {"task_name": "count"} if rig.program.settings else {}
    tool, arguments = {
        "claude-code": ("Agent", task),
        "codex": ("spawn_agent", {"message": TASK, **named}),
        "copilot-cli": (
            "task",
            {**task, "name": "count", "agent_type": "general-purpose", "mode": "background"},
        ),
        "opencode": ("task", {**task, "subagent_type": "general", "background": True}),
        "agent-client-protocol": ("invoke_agent", {"agent_name": "generalist", "prompt": TASK}),
    }[rig.program.kind]
    return Step(tool=tool, input=arguments)


def in_background(rig, command):
    if rig.program.kind == "opencode":  # Its shell tool has no such option.
        return Step(shell=f"({command}) >/dev/null 2>&1 &")
    return Step(shell=command, input=IN_BACKGROUND[rig.program.kind])


def has_said(rig, text):
    return any(event.text == text for event in rig.journal.report().events)


async def let_it_fall_idle(rig, text):
    await eventually(lambda: has_said(rig, text))
    await asyncio.sleep(0.3)  # Either order must work. This makes the harder one likely.


@with_background_sub_agents
@in_own_process
async def test_a_sub_agent_is_waited_for_even_after_a_signal_and_its_result_answered(rig):
    result = threading.Event()
    steps = delegate(rig, Step(text=RESULT, gate=result)), Step(text="I am waiting")
    rig.has_signalled = True
    async with rig.agent(*steps, Step(text="Heard you"), Step(text="All counted")) as agent:
        turn = asyncio.create_task(agent.turn("go"))
        await let_it_fall_idle(rig, "I am waiting")
        await eventually(lambda: not rig.model.sub_agents[TASK])
        assert rig.journal.tools_in_flight == 1
        assert await agent.steer("a comment meanwhile")
        await let_it_fall_idle(rig, "Heard you")
        result.set()
        await turn
        assert rig.journal.last_message == "All counted"
        assert RESULT in rig.model.conversations()[-1]
        assert rig.journal.tools_in_flight == 0
        assert_paid_for(rig, rig.model.answers)


@with_background_sub_agents
@in_own_process
async def test_a_result_that_comes_during_the_last_answer_is_answered(rig):
    result, answer = threading.Event(), threading.Event()
    steps = delegate(rig, Step(text=RESULT, gate=result)), Step(text="I am waiting", gate=answer)
    async with rig.agent(*steps, Step(text="All counted")) as agent:
        turn = asyncio.create_task(agent.turn("go"))
        await eventually(lambda: len(rig.model.steps) == 1)
        result.set()
        await let_it_fall_idle(rig, RESULT)
        assert rig.journal.last_message == ""
        answer.set()
        await turn
        assert rig.journal.last_message == "All counted"
        assert RESULT in rig.model.conversations()[-1]


@on(unprivileged_claude)
@in_own_process
async def test_a_workflow_is_waited_for_like_a_sub_agent(rig):
    result, rig.has_signalled = threading.Event(), True
    rig.model.sub_agents[TASK] = deque([Step(text=RESULT, gate=result)])
    script = f"""export const meta = {{name: "count", description: "Counts"}};
        return await agent("{TASK}");"""
    steps = Step(tool="Workflow", input={"script": script}), Step(text="I am waiting")
    async with rig.agent(*steps, Step(text="All counted")) as agent:
        turn = asyncio.create_task(agent.turn("go"))
        await let_it_fall_idle(rig, "I am waiting")
        assert rig.journal.tools_in_flight == 1
        result.set()
        await turn
        assert rig.journal.last_message == "All counted"
        assert RESULT in rig.model.conversations()[-1]


@on(copilot)
@in_own_process
async def test_copilot_adds_no_reminder_of_its_own_even_in_a_session_that_had_them(rig):
    async with rig.agent(Step(text="Which colour?", repeat=True)) as agent:
        await agent.turn("go")
    assert rig.model.answers == 1
    async with rig.agent(resume=rig.journal.session_id, max_autopilot_continues=2) as agent:
        await agent.turn("go on")
    assert rig.model.answers == 1 + 3
    async with rig.agent(resume=rig.journal.session_id) as agent:
        await agent.turn("go on")
    assert rig.model.answers == 1 + 3 + 1


@on(copilot, copilot_with_continues)
@in_own_process
async def test_a_server_holds_nothing_up_once_the_task_is_called_complete(rig):
    background.COMMAND_WAIT_MS = background.WAKE_WAIT_MS = 10**9  # The test has its own process.
    complete = Step(tool="task_complete", input={"summary": "It serves"})
    async with rig.agent(in_background(rig, SERVER), complete) as agent:
        await agent.turn("go")
        assert rig.journal.last_message == "It serves"


@on(copilot, copilot_with_continues)
@in_own_process
async def test_a_task_called_complete_too_soon_still_gets_its_sub_agents_result(rig):
    result = threading.Event()
    early, late = (Step(tool="task_complete", input={"summary": s}) for s in ("Soon", "Counted"))
    async with rig.agent(delegate(rig, Step(text=RESULT, gate=result)), early, late) as agent:
        turn = asyncio.create_task(agent.turn("go"))
        await let_it_fall_idle(rig, "Soon")
        result.set()
        await turn
        assert rig.journal.last_message == "Counted"
        assert RESULT in rig.model.conversations()[-1]


@on(unprivileged_claude, copilot)
@in_own_process
async def test_a_server_that_a_sub_agent_leaves_holds_nothing_up_after_a_signal(rig):
    background.COMMAND_WAIT_MS = background.WAKE_WAIT_MS = 10**9  # The test has its own process.
    result, rig.has_signalled = threading.Event(), True
    task = delegate(rig, in_background(rig, SERVER), Step(text=RESULT, gate=result))
    async with rig.agent(task, Step(text="I am waiting"), Step(text="All counted")) as agent:
        turn = asyncio.create_task(agent.turn("go"))
        await let_it_fall_idle(rig, "I am waiting")
        result.set()
        await turn
        assert rig.journal.last_message == "All counted"


@on(codex_in_code_mode)
@in_own_process
async def test_an_agent_that_has_waited_for_its_sub_agent_itself_is_not_woken(rig):
    result = threading.Event()
    steps = delegate(rig, Step(text=RESULT, gate=result)), Step(tool="wait_agent")
    async with rig.agent(*steps, Step(text="All counted")) as agent:
        turn = asyncio.create_task(agent.turn("go"))
        await eventually(lambda: rig.journal.tools_in_flight == 2)
        result.set()
        await turn
        assert rig.journal.last_message == "All counted"


@on(gemini_with_sub_agents)
@in_own_process
async def test_a_sub_agent_inside_a_tool_call_is_in_flight_and_paid_for(rig):
    result = threading.Event()
    done = Step(tool="complete_task", input={"result": {"response": RESULT}}, gate=result)
    async with rig.agent(delegate(rig, done), Step(text="All counted")) as agent:
        turn = asyncio.create_task(agent.turn("go"))
        await eventually(lambda: rig.journal.tools_in_flight == 1)
        result.set()
        await turn
        assert RESULT in rig.model.conversations()[-1]
        assert_paid_for(rig, 3)
        await agent.turn("more")
        assert_paid_for(rig, 4)
    async with rig.agent(resume=rig.journal.session_id) as agent:
        await agent.turn("and more")
        assert_paid_for(rig, 1)


@that_wake_after_a_command
@in_own_process
async def test_a_command_is_waited_for_without_a_signal_but_a_server_not_for_long(rig):
    steps = in_background(rig, UNTIL_RELEASED), Step(text="I am waiting"), Step(text="Tests pass")
    async with rig.agent(*steps) as agent:
        turn = asyncio.create_task(agent.turn("go"))
        await let_it_fall_idle(rig, "I am waiting")
        (rig.workspace / "released").touch()
        await turn
        assert rig.journal.last_message == "Tests pass"

        background.COMMAND_WAIT_MS = 200  # The test has a process of its own.
        rig.model.steps.extend([in_background(rig, SERVER), Step(text="It serves")])
        await agent.turn("serve")
        assert rig.journal.last_message == "It serves"
        rig.model.steps.append(Step(text="Still serving"))
        await agent.turn("a reminder")
        assert rig.journal.last_message == "Still serving"


def in_code_mode(*lines):
    return Step(tool="exec", input={"code": "\n".join(lines)})


@on(codex, codex_in_code_mode)
@in_own_process
async def test_a_command_is_in_flight_only_while_the_model_waits_for_it(rig):
    hang = threading.Event()
    steps = in_background(rig, "sleep 600"), Step(shell=UNTIL_RELEASED)
    if rig.program.settings:
        steps = (
            in_code_mode('await tools.exec_command({cmd: "sleep 600", yield_time_ms: 250})'),
            in_code_mode(f'await tools.exec_command({{cmd: "{UNTIL_RELEASED}"}})'),
        )
    async with rig.agent(*steps, Step(text="It serves", gate=hang)) as agent:
        turn = asyncio.create_task(agent.turn("go"))
        await eventually((rig.workspace / "started").exists)
        await eventually(lambda: rig.journal.tool_calls == 2)
        assert rig.journal.tools_in_flight == 1
        (rig.workspace / "released").touch()
        await eventually(lambda: not rig.model.steps and not rig.journal.tools_in_flight)
        hang.set()
        await turn


@on(codex_in_code_mode)
@in_own_process
async def test_a_wait_for_a_silent_command_ends_before_it_would_count_as_a_stall(rig):
    rig.stall_timeout_ms = 10_000
    wait = in_code_mode(
        'const {session_id} = await tools.exec_command({cmd: "sleep 600", yield_time_ms: 250});',
        'await tools.write_stdin({session_id, chars: "", yield_time_ms: 300000});',
        'text(["wait", "over"].join(" is "));',
    )
    async with rig.agent(wait) as agent:
        await agent.turn("go")
    assert "wait is over" in rig.model.conversations()[-1]


@on(*PROGRAMS)
@in_own_process
async def test_a_server_holds_nothing_up_after_a_signal_and_a_new_adapter_can_go_on(rig):
    background.COMMAND_WAIT_MS = background.WAKE_WAIT_MS = 10**9  # The test has its own process.
    # Longer than the transcript keeps, and varied, or Gemini CLI would take it for a loop.
    summary = "\n".join(f"Line {number}: {hex(7 ** (5000 + number))}" for number in range(3))
    steps = Step(shell=UNTIL_RELEASED), in_background(rig, SERVER)
    async with rig.agent(*steps, Step(text=summary, reasoning="Let me think")) as agent:
        turn = asyncio.create_task(agent.turn("first prompt"))
        await eventually((rig.workspace / "started").exists)
        await eventually(lambda: rig.journal.tools_in_flight == 1)
        rig.has_signalled = True
        (rig.workspace / "released").touch()
        await turn
        assert rig.journal.last_message == summary
        assert rig.journal.tools_in_flight == 0
        await rig.clock.within(4000, agent.close())  # Claude Code would wait for five seconds.
    session, earlier = rig.journal.session_id, rig.model.answers

    async with rig.agent(Step(text="Repaired"), resume=session) as agent:
        await agent.turn("second prompt")
        assert rig.journal.last_message == "Repaired"
    assert "first prompt" in rig.model.conversations()[-1]
    assert "Line 2: " in rig.model.conversations()[-1]
    assert rig.journal.session_id == session
    assert rig.model.errors == []
    assert_paid_for(rig, rig.model.answers - earlier)


@on(mock)
@in_own_process
async def test_the_mocks_last_message_is_what_its_script_prints_to_standard_output(rig):
    async with rig.agent(script="echo Which colour?; echo a warning >&2") as agent:
        await agent.turn("go")
    assert rig.journal.last_message == "Which colour?\n"
    assert has_said(rig, "Which colour?\na warning\n")
