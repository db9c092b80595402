"""The presets with stages, as `sortie init` writes them, on real Gitea with the mock agent."""

from sortie_engine.workflow.document import parse
from tests.support.service import SECRET
from tests.support.waiting import until

KEEP_THE_PROMPT = """
echo >> "$SORTIE_OUT/runs"; run=$(wc -l < "$SORTIE_OUT/runs")
cp "$SORTIE_PROMPT_FILE" "$SORTIE_OUT/prompt$run"
say() { printf '%s\\n' "$@" > .sortie/status; }
build() { echo $run > price; git add price; git commit -qm "Price $run"
  say needs-human-review Built; }
"""


def serve(sortie, gitea, script, *flags):
    """Only the secrets and the agent's script are added to what `init` writes."""
    sortie.run("init", "--repo", gitea.clone_url, "--agent", "mock", *flags).check_returncode()
    sortie.env |= {
        "SORTIE_TRACKER_TOKEN": gitea.settings["api_key"],
        "SORTIE_WEBHOOK_SECRET": SECRET,
    }
    written = parse((sortie.folder / "WORKFLOW.md").read_text(), "")
    settings = {key: value for key, value in written.settings.items() if key != "env_file"}
    sortie.configure(gitea, written.prompt, **settings, mock={"script": KEEP_THE_PROMPT + script})
    sortie.serve_as_written(gitea)


def test_the_reviewer_finds_the_branchs_commits_and_sends_the_work_back_once(sortie, gitea):
    script = """case $run in
      1|3) build ;;
      2) say changes "1. The price is wrong." ;;
      4) eval "$(grep '^    git log' "$SORTIE_PROMPT_FILE") --format=%s" > "$SORTIE_OUT/commits"
         say approved Fine ;;
    esac"""
    serve(sortie, gitea, script, "--reviewer", "mock", "--verify", "test -s price")
    number = gitea.open_issue("Show the price", labels=["agent"])
    until(lambda: "agent-review" in gitea.labels(number), timeout=90)
    assert sortie.output("commits") == "Price 3\nPrice 1\n"
    assert "sent your work back" not in sortie.output("prompt1")
    assert all(text in sortie.output("prompt3") for text in ("sent your work back", "is wrong."))
    detail = sortie.instance.http.get(f"/api/v1/{number}").json()
    assert detail["pull_request"]
    assert detail["verification"]["passed"]


def test_the_builder_is_given_the_plan_once_it_is_approved(sortie, gitea):
    script = """if [ $run = 1 ]; then say needs-human-review "Add a file."; else build; fi"""
    serve(sortie, gitea, script, "--preset", "plan-first")
    number = gitea.open_issue("Show the price", labels=["agent"])
    until(lambda: "needs-human" in gitea.labels(number), timeout=90)
    sortie.run("approve", str(number)).check_returncode()
    until(lambda: "agent-review" in gitea.labels(number), timeout=90)
    assert sortie.output("prompt1").startswith("Plan issue 1.")
    assert all(text in sortie.output("prompt2") for text in ("Build the plan", "Add a file."))
    assert "Show the price" in gitea.pull_text(2)[0]


def test_only_an_epic_is_given_to_the_agent_that_splits(sortie, gitea):
    serve(sortie, gitea, "", "--preset", "split")
    for labels, start in ((["epic"], "Split issue"), ([], "Resolve issue")):
        number = gitea.open_issue("Show prices", labels=labels)
        assert sortie.run("render", "--issue", str(number)).stdout.startswith(start)
