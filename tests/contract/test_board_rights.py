"""What Jira, Linear and the file tracker can say of their login's rights."""

from copy import deepcopy

import pytest

from sortie_engine.control.ports.tracker import TrackerError
from tests.fakes.jira import GATEWAY
from tests.fakes.server import Reply
from tests.support.sites import BOARDS, JIRAS, on

NEEDS = ["read issues", "label", "comment", "look up members", "file issues"]
WRITES = ["label", "comment", "file issues"]


async def unproven(tracker):
    rights = await tracker.rights(NEEDS)
    assert [right.need for right in rights] == NEEDS
    return {
        right.need: f"{right.verdict}: {right.text}" for right in rights if right[1] != "proven"
    }


@on(BOARDS)
async def test_asking_changes_nothing_and_a_refused_login_proves_nothing(site, connect):
    site.open_issue(labels=["ready"])
    before, tracker = deepcopy(site.tickets), await connect()
    await tracker.rights(NEEDS)
    assert site.tickets == before
    assert (await tracker.rights(["merge"]))[0].verdict == "not checked"
    for fault in ({"api_key": "some:wrong"}, {"project": "OTHER"}):
        verdicts = [right.verdict for right in await (await connect(**fault)).rights(NEEDS)]
        assert verdicts == ["missing"] + ["not checked"] * 4
    site.interfere = lambda _: Reply(502)
    with pytest.raises(TrackerError):
        await tracker.rights(NEEDS)


@on(JIRAS)
async def test_jira_names_each_missing_permission(site, connect):
    site.open_issue(labels=["ready"])
    tracker = await connect()
    assert await unproven(tracker) == {}
    for need, denied, name in (
        ("label", {"EDIT_ISSUES"}, "Edit Issues"),
        ("label", {"TRANSITION_ISSUES"}, "Transition Issues"),
        ("comment", {"ADD_COMMENTS"}, "Add Comments"),
        ("comment", {"EDIT_OWN_COMMENTS"}, "Edit Own Comments"),
        ("file issues", {"CREATE_ISSUES"}, "Create Issues"),
        ("file issues", {"LINK_ISSUES"}, "Link Issues"),
        ("look up members", {"USER_PICKER", "ASSIGN_ISSUES"}, "Browse Users"),
    ):
        site.denied = denied
        ((found, text),) = (await unproven(tracker)).items()
        assert found == need
        assert text.startswith("missing: ")
        assert f'"{name}"' in text
    site.project_type = "software"
    assert await unproven(await connect()) == {}
    assert {request.method for request, _ in site.exchanges} == {"GET"}


@on(JIRAS)
async def test_what_only_a_reporter_may_do_is_not_the_accounts_right(site, connect):
    site.open_issue(labels=["ready"], by="bot")
    site.open_issue(labels=["ready"])
    site.for_reporters = {"TRANSITION_ISSUES"}
    assert list(await unproven(await connect())) == ["label"]


@on(["jira_cloud"])
async def test_a_scoped_tokens_writes_are_not_checked(site, connect):
    found = await unproven(await connect(endpoint=site.url + GATEWAY))
    assert list(found) == WRITES
    assert all(t.startswith("not checked") and "write:jira-work" in t for t in found.values())


@on(["jira_data_center"])
async def test_the_edit_screen_is_not_checked_without_an_issue(site, connect):
    assert (await unproven(await connect()))["label"].startswith("not checked")


@on(["linear"])
@pytest.mark.parametrize(("can_write", "verdict"), [(True, "not checked"), (False, "missing")])
async def test_linear_shows_only_that_a_key_cannot_write(site, connect, can_write, verdict):
    site.can_write = can_write
    found = await unproven(await connect())
    assert list(found) == WRITES
    assert all(text.startswith(verdict) and "Write" in text for text in found.values())


@on(["issues_file"])
async def test_the_file_tracker_needs_only_a_readable_file(site, connect):
    tracker = await connect()
    assert await unproven(tracker) == {}
    assert await tracker.uninstall_webhook("http://localhost/webhooks/file") == []
    site.path.unlink()
    assert (await unproven(tracker))["read issues"].startswith("missing: cannot read")
