"""What `sortie validate` says of the agents' blocks."""

import pytest

from sortie_engine.runner.agents import claude
from tests.support.workflows import try_load

ACP = "agent-client-protocol"
BAD_POLICY = "error config.codex.turn_sandbox_policy"


def diagnostics(folder, kind, block, **more):
    return try_load(
        folder, agent={"kind": kind, "command": "x"}, **{kind: block}, **more
    ).diagnostics


@pytest.mark.parametrize(
    ("kind", "block", "expected"),
    [
        ("codex", {"thread_sandbox": "danger-full-access", "model": None}, ""),
        ("codex", {"turn_sandbox_policy": {"networkAccess": True}}, ""),
        ("codex", {"approval_policy": "on-request"}, "error codex.approval_policy.interactive"),
        ("codex", {"thread_sandbox": "open"}, "error config.codex.thread_sandbox"),
        *(
            ("codex", {"turn_sandbox_policy": {"writableRoots": roots}}, BAD_POLICY)
            for roots in ("/srv/cache", ["cache"], None)
        ),
        ("codex", {"model": 5}, "error codex.model.wrong_type"),
        ("codex", {"skip_git_repo_check": True}, "warning ineffective_setting"),
        ("copilot-cli", {"denied_tools": "shell(rm)", "max_autopilot_continues": 0}, ""),
        ("copilot-cli", {"allowed_tools": "write"}, "warning copilot-cli.allowed_tools.auto_deny"),
        ("copilot-cli", {"experimental": "very"}, "warning type_mismatch"),
        ("opencode", {"model": "a/b", "variant": "high"}, ""),
        ("opencode", {"model": "b"}, "error config.opencode.model"),
        ("opencode", {"effort": "high"}, "error opencode.effort.conflict"),
        ("opencode", {"model": "a/b#low", "effort": "high"}, "error opencode.effort.conflict"),
        (
            "opencode",
            {"model": "a/b", "effort": "x", "variant": "y"},
            "error opencode.effort.conflict",
        ),
        (
            "opencode",
            {"allowed_tools": ["bash"], "denied_tools": ["bash"]},
            "error opencode.allowed_tools.overlap",
        ),
        (
            "opencode",
            {"dangerously_skip_permissions": False},
            "warning opencode.dangerously_skip_permissions.auto_reject",
        ),
        ("opencode", {"pure": True}, "error config.opencode.pure"),
        (ACP, {"model": "m"}, ""),
        (ACP, {"effort": "high"}, "warning agent.effort.not_forwarded"),
    ],
)
def test_a_block_draws_the_diagnostic_that_it_should(tmp_path, kind, block, expected):
    found = diagnostics(tmp_path, kind, block)
    assert ", ".join(f"{fault.severity} {fault.check}" for fault in found) == expected


@pytest.mark.parametrize(
    ("block", "overlay", "check"),
    [
        ({"model": "a/b", "effort": "x"}, {"variant": "y"}, "opencode.effort.conflict"),
        ({"model": "a/b", "effort": "x"}, {"model": "a/b#y"}, "opencode.effort.conflict"),
        ({"allowed_tools": ["bash"]}, {"denied_tools": ["bash"]}, "opencode.allowed_tools.overlap"),
    ],
)
def test_a_rule_may_not_clash_with_the_block_that_it_changes(tmp_path, block, overlay, check):
    rules = [{"name": "special", "match": {"labels": ["x"]}, "opencode": overlay}]
    found = diagnostics(tmp_path, "opencode", block, dispatch={"rules": rules})
    assert [fault.check for fault in found if fault.severity == "error"] == [check]


def test_the_block_of_a_kind_that_only_rules_use_is_checked_once(tmp_path):
    rules = [{"name": name, "match": {"labels": [name]}, "agent": "codex"} for name in "ab"]
    loaded = try_load(tmp_path, codex={"approval_policy": "untrusted"}, dispatch={"rules": rules})
    assert [fault.check for fault in loaded.diagnostics] == ["codex.approval_policy.interactive"]


def test_an_acp_agent_needs_a_command_and_kiro_is_pointed_to_it(tmp_path):
    (fault,) = try_load(tmp_path, agent={"kind": ACP}).diagnostics
    assert fault.check == "agent.command"
    (fault,) = try_load(tmp_path, agent={"kind": "kiro"}).diagnostics
    assert fault.severity == "error"
    assert ACP in fault.text


@pytest.mark.parametrize(("switch", "is_on"), [("1", True), ("True", True), ("false", False)])
def test_claude_code_gets_aws_variables_only_for_bedrock(switch, is_on):
    assert ("AWS_*" in claude.KIND.login_variables({"CLAUDE_CODE_USE_BEDROCK": switch})) == is_on


def test_a_flag_that_copilot_would_ignore_is_pointed_to_its_key(tmp_path):
    agent = {"kind": "copilot-cli", "command": "npx -y @github/copilot --deny-tool=write"}
    (fault,) = try_load(tmp_path, agent=agent).diagnostics
    assert fault.severity == "warning"
    assert "copilot-cli.denied_tools" in fault.text


@pytest.mark.parametrize("kind", ["claude-code", "codex", "copilot-cli", "opencode", "mock"])
def test_a_kind_with_a_program_of_its_own_needs_no_command(tmp_path, kind):
    assert try_load(tmp_path, agent={"kind": kind}).workflow
