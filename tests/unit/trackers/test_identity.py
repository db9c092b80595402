"""Which workflows count as being on one project, and which of them takes an issue."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from sortie_engine import kinds
from sortie_engine.control.ports.tracker import Tracker, TrackerError, default_identity
from sortie_engine.control.reconcile import competitors
from sortie_engine.core.issue import Actor, Issue
from sortie_engine.core.record import Record
from sortie_engine.workflow.schema import Config

GATEWAY = "https://api.atlassian.com/ex/jira/"


def config(kind, address, **blocks):
    """`address` is the project, after the endpoint and a blank if there is one."""
    endpoint, _, project = address.rpartition(" ")
    tracker = {"kind": kind, "endpoint": endpoint, "project": project, "active_states": ["ready"]}
    return Config.model_validate({"tracker": tracker, **blocks})


def verdict(one, other):
    kind = kinds.find("trackers", one.tracker.kind)
    first, second = map(kind.identity if kind else default_identity, (one, other))
    assert first.rules_out(second) == second.rules_out(first)
    assert first.confirms(second) == second.confirms(first)
    return "different" if first.rules_out(second) else "same" if first.confirms(second) else "maybe"


@pytest.mark.parametrize(
    ("kind", "one", "other", "expected"),
    [
        ("github", "a/b", "https://API.GitHub.com:443/ A/B", "same"),
        ("github", "https://git.test/api/v3 a/b", "https://Git.test./api/v3/ a/b", "same"),
        ("github", "a/b", "a/c", "different"),
        ("github", "a/b", "https://git.test/api/v3 a/b", "different"),
        ("gitea", "http://git.test a/b", "http://GIT.test:80/api/v1/ A/b", "same"),
        ("gitea", "http://[::1]:3000/x a/b", "http://[::1]:3000/y/../x/ a/b", "same"),
        ("gitea", "http://git.test:99999 a/b", "http://git.test:99999/ a/b", "same"),
        ("gitea", "http://git.test a/b", "http://git.test:443 a/b", "different"),
        ("gitea", "http://git.test/one a/b", "http://git.test/One a/b", "different"),
        ("gitlab", "a/b/c", "https://GitLab.com/api/v4/ A/B/c", "same"),
        ("gitlab", "42", "https://gitlab.com 042", "same"),
        ("gitlab", "42", "a/b", "maybe"),
        ("gitlab", "42", "420", "different"),
        ("gitlab", "a/b", "a/b/c", "different"),
        ("gitlab", "42", "https://git.test a/b", "different"),
        ("jira", "https://a.atlassian.net SHOP", "https://A.atlassian.net:443/ shop", "same"),
        ("jira", "https://a.atlassian.net SHOP", f"{GATEWAY}1 SHOP", "maybe"),
        ("jira", "https://a.atlassian.net SHOP", f"{GATEWAY}1 WEB", "different"),
        ("jira", "https://a.atlassian.net SHOP", "https://b.atlassian.net SHOP", "different"),
        ("jira", f"{GATEWAY}1 SHOP", f"{GATEWAY}2 SHOP", "different"),
        ("linear", "ENG", "https://API.linear.app/graphql/ eng", "same"),
        ("linear", "ENG", "OPS", "different"),
        ("plug-in", "https://t.test shop", "https://T.test:443/api/ Shop", "maybe"),
        ("plug-in", "shop", "https://t.test shop", "maybe"),
        ("plug-in", "shop", "shop", "maybe"),
        ("plug-in", "shop", "web", "different"),
        ("plug-in", "https://t.test shop", "https://u.test shop", "different"),
    ],
)
def test_a_project_is_known_however_it_is_spelled(kind, one, other, expected):
    assert verdict(config(kind, one), config(kind, other)) == expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("./data/issues.json", "same"),
        ("data/deep/../issues.json", "same"),
        ("link.json", "same"),
        ("shortcut/../issues.json", "same"),
        ("issues.json", "different"),
    ],
)
def test_a_file_is_known_by_any_way_that_leads_to_it(tmp_path, monkeypatch, path, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data/deep").mkdir(parents=True)
    (tmp_path / "shortcut").symlink_to("data/deep")
    (tmp_path / "link.json").symlink_to("data/issues.json")
    absolute = config("file", "", file={"path": str(tmp_path / "data/issues.json")})
    assert verdict(absolute, config("file", "", file={"path": path})) == expected


class Served(Tracker):
    """A workflow with one issue, standing in for its context, its tracker and its tables."""

    def __init__(self, runtime, settings, answer, is_running=False):
        self.name, self.runtime = f"w{len(runtime.contexts)}", runtime
        self.workflow = SimpleNamespace(config=settings)
        self.kind = kinds.find("trackers", settings.tracker.kind) or object()
        self.tracker = self.tables = runtime.contexts[self.name] = self
        self._answer, self._is_running = answer, is_running

    async def issue(self, issue_id):
        if isinstance(self._answer, Exception):
            raise self._answer
        return self._answer

    async def record(self, issue_id):
        blank = Record(self.name, issue_id)
        parts = {name: getattr(blank, name) for name in ("conversation", "phase", "ticket")}
        return SimpleNamespace(run=self._is_running, **parts)


ISSUE = Issue(
    "1", "1", "Fix the menu", "ready", Actor("a"), url="https://gitlab.com/a/b/-/issues/1"
)
NAMESAKE = replace(ISSUE, url="https://gitlab.com/a/c/-/issues/1")


async def taker_given(answer, is_running=False):
    """Who takes ISSUE from a workflow on a path, if an earlier one on a number reads `answer`."""
    runtime = SimpleNamespace(contexts={})
    Served(runtime, config("gitlab", "42"), answer, is_running)
    return await competitors.competing_workflow(
        Served(runtime, config("gitlab", "a/b"), ISSUE), "1"
    )


@pytest.mark.parametrize("is_running", [False, True])
async def test_where_settings_cannot_tell_the_issues_url_does(is_running):
    assert await taker_given(ISSUE, is_running) == "w0"
    assert await taker_given(NAMESAKE, is_running) == ""
    assert await taker_given(None, is_running) == ""


async def test_a_possible_competitor_that_is_locked_out_holds_nobody_up():
    assert await taker_given(TrackerError("auth_error", "the token has expired.")) == ""


@pytest.mark.parametrize(("kind", "is_running"), [("api_error", False), ("auth_error", True)])
async def test_nothing_starts_while_an_unreadable_competitor_may_have_the_issue(kind, is_running):
    with pytest.raises(TrackerError):
        await taker_given(TrackerError(kind, "no answer."), is_running)


@pytest.mark.parametrize(("title", "expected"), [(ISSUE.title, "w0"), ("Another", "")])
async def test_a_plug_in_with_no_identity_and_no_urls_is_judged_by_content(title, expected):
    runtime, issue = SimpleNamespace(contexts={}), replace(ISSUE, url="")
    Served(runtime, config("plug-in", ""), replace(issue, title=title))
    assert (
        await competitors.competing_workflow(Served(runtime, config("plug-in", ""), issue), "1")
        == expected
    )
