"""One piece of work for Claude Code on an SSH host, under a workflow's own blocks."""

import subprocess

from sortie_engine.workflow.document import parse
from tests.fakes.scripted_model import Step
from tests.support.claude import prompts
from tests.support.hosts import on_host
from tests.support.parts import part


def written_for(request):
    written = parse(request.config.getoption("--ssh-workflow").read_text(), "").settings
    return {block: written[block] for block in ("workspace", "worker")} | {
        # Without a push, the workspace would outlast the issue.
        "hooks": written["hooks"] | {"after_run": "git push -q origin HEAD"},
        "agent": {"kind": "claude-code", "command": [on_host(part("Claude Code"))]},
        "tracker": {"handoff_evidence": "strict", "in_progress_state": "doing"},
    }


def fix_the_menu(host):
    """Gives the host the repository that the hooks clone. Returns the model's steps."""
    (host.home / ".gitconfig").write_text(
        '[url "/mnt/home/"]\ninsteadOf = https://repo.example.com/\n'
        "[user]\nname = Builder\nemail = builder@example.com\n"
    )
    subprocess.run(["git", "init", "-q", "--bare", host.home / "project.git"], check=True)
    subprocess.run(["chown", "-R", "--reference", host.home, host.home], check=True)
    return [
        Step(tool="tracker_api", input={"operation": "fetch_issue", "issue_id": "1"}),
        Step(shell="id -un > menu.txt && git add menu.txt && git commit -qm 'Fix the menu'"),
        Step(shell="printf 'needs-human-review\\nFixed it.\\n' > .sortie/status"),
    ]


def assert_the_menu_is_fixed(host, model):
    """Returns the workspace."""
    assert model.errors == []
    assert list(model.steps) == []
    assert '"state": "doing"' in prompts(model)[-1]
    workspace = host.srv / "sortie/workspaces/1"
    assert (workspace / "menu.txt").read_text() == "builder\n"
    return workspace
