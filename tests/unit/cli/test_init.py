"""What `sortie init` writes for each preset, and how it settles `workspace.verify`."""

import pytest
from click.testing import CliRunner

from sortie_engine.cli import init
from sortie_engine.workflow import capabilities
from sortie_engine.workflow.load import Source, load
from tests.support.parts import ROOT

STAGED = "plan-first", "reviewer", "split"
GITHUB = "--tracker", "github", "--project", "acme/shop"
REPO = "--repo", "https://github.com/acme/shop.git"
TRACKERS = {
    "github": GITHUB[2:],
    "gitlab": GITHUB[2:],
    "gitea": (*GITHUB[2:], "--endpoint", "https://git.acme.test"),
    "jira": ("--project", "APP", "--endpoint", "https://acme.atlassian.net", *REPO),
    "linear": ("--project", "ENG", *REPO),
    "file": REPO,
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    (tmp_path / "shop").mkdir()
    return tmp_path / "shop"


def run(folder, *flags, **options):
    return CliRunner().invoke(init.command, [str(folder), *flags], **options)


def written(folder):
    tokens = dict.fromkeys(("SORTIE_TRACKER_TOKEN", "SORTIE_FORGE_TOKEN"), "me@example.com:token")
    loaded = load(Source(folder / "WORKFLOW.md", {"HOME": str(folder.parent), **tokens}))
    assert not loaded.diagnostics
    return loaded.workflow.config


@pytest.mark.parametrize("tracker", capabilities.tracker_names())
@pytest.mark.parametrize("preset", STAGED)
def test_a_preset_is_sound_on_every_tracker_and_opens_pull_requests(folder, preset, tracker):
    run(folder, "--preset", preset, "--tracker", tracker, *TRACKERS[tracker])
    assert written(folder).pull_request


@pytest.mark.parametrize("preset", STAGED)
def test_the_manuals_example_is_what_init_writes(folder, preset):
    def texts(root):
        return {path.relative_to(root): path.read_text() for path in root.rglob("*.md")}

    run(folder, "--preset", preset, *GITHUB, "--verify", "npm ci && npm test")
    assert texts(ROOT / "docs/examples" / preset) == texts(folder)


@pytest.mark.parametrize(
    ("flags", "reviewer"),
    [
        ("--preset reviewer", "codex"),
        ("--preset reviewer --agent codex", "claude-code"),
        ("--reviewer opencode", "opencode"),
        ("--reviewer claude-code", "claude-code"),
    ],
)
def test_the_reviewer_is_another_agent_unless_one_is_named(folder, flags, reviewer):
    run(folder, *GITHUB, *flags.split())
    assert written(folder).rule("review").agent == reviewer


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ((*GITHUB, "--preset", "split", "--reviewer", "codex"), "needs the preset reviewer"),
        ((*GITHUB, "--reviewer", "nobody"), "Give --reviewer as one of"),
        (("--tracker", "file", "--preset", "split"), "as one of: single, readiness."),
    ],
)
def test_a_preset_that_cannot_work_is_refused(folder, flags, advice):
    assert advice in run(folder, *flags).stderr
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    ("flags", "command"),
    [
        (GITHUB, "go test ./..."),
        ((*GITHUB, "--verify", ""), ""),
        ((*GITHUB, "--verify", "a: '#1' $HOME\n---\nb"), "a: '#1' $HOME\n---\nb"),
        (("--tracker", "file"), ""),  # Its workspaces hold no clone.
    ],
)
def test_the_flag_overrules_the_proposal_and_the_choice_is_printed(folder, flags, command):
    (folder / "go.mod").touch()
    said = run(folder, *flags).stdout
    assert written(folder).workspace.verify == command
    assert (f"work with: {command}\n" if command else "Nothing verifies") in said


@pytest.mark.parametrize(
    ("answer", "command"), [("", "go test ./..."), ("None", ""), ("make all", "make all")]
)
def test_on_a_terminal_the_proposal_can_be_taken_changed_or_declined(
    folder, monkeypatch, answer, command
):
    (folder / "go.mod").touch()
    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda _: True)
    run(folder, *GITHUB, "--preset", "single", "--agent", "codex", input=f"{answer}\nn\n")
    assert written(folder).workspace.verify == command
