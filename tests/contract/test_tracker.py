"""What every tracker does."""

import pytest

from sortie_engine.control.ports.tracker import TrackerError
from sortie_engine.core.issue import Actor, state_category
from tests.support.sites import BOARDS, FORGES, is_forge, label_filter, on
from tests.support.workflows import workflow

pytestmark = on(FORGES + BOARDS)


async def test_an_issue_is_read_with_its_state_and_text(site, connect, tmp_path):
    number = site.open_issue("Café", "Line 1\n<b>", labels=["Ready", "P1"])
    tracker = await connect(priority_labels={"p1": 1, "p2": 2})
    issue = await tracker.issue(number)
    assert issue.title == "Café"
    assert issue.description == "Line 1\n<b>"
    assert issue.state == "ready"
    assert issue.author.login == "member"
    assert issue.priority == 1
    assert issue.has_label("p1") is True
    assert issue.updated > 0
    site.close(number)
    assert (
        state_category(await tracker.issue(number), workflow(tmp_path).config.tracker) == "terminal"
    )


async def test_only_an_issue_that_is_surely_absent_reads_as_gone(site, connect):
    site.delete(number := site.open_issue())
    tracker = await connect()
    assert [await tracker.issue(name) for name in (number, "999", "../../../user")] == [None] * 3
    other = "owner/other" if is_forge(site) else "OTHER"
    for fault in ({"api_key": "some:wrong"}, {"project": other}):
        with pytest.raises(TrackerError) as raised:
            await (await connect(**fault)).issue(number)
        assert raised.value.kind == "auth_error"


async def test_listings_span_pages_and_hold_what_they_should(site, connect):
    active = {site.open_issue(labels=["ready"]) for _ in range(105)}
    others = {site.open_issue(), site.open_issue(labels=["ready", "review"])}
    site.close(closed := active.pop())
    tracker = await connect()
    assert {issue.id for issue in await tracker.active_issues()} == active
    assert {issue.id for issue in await tracker.changed_issues(10**12)} == {
        *active,
        *others,
        closed,
    }
    assert await tracker.changed_issues(4 * 10**12) == []


async def test_a_move_leaves_one_state_and_may_be_repeated(site, connect):
    number, tracker = site.open_issue(labels=["ready", "bug"]), await connect()
    for state, is_closed in (
        ("review", False),
        ("review", False),
        ("done", True),
        ("doing", False),
    ):
        await tracker.move(await tracker.issue(number), state)
        assert site.labels(number) == {state, "bug"}
        assert (await tracker.issue(number)).is_closed == is_closed
    with pytest.raises(TrackerError, match="Use one of"):
        await tracker.move(await tracker.issue(number), "nonsense")


async def test_a_move_from_a_lagging_read_leaves_the_issue_a_state(site, connect):
    number, tracker = site.open_issue(labels=["doing", "review"]), await connect()
    lagging = await tracker.issue(number)
    site.unlabel(number, "review")
    await tracker.move(lagging, "review")
    assert site.labels(number) == {"review"}


async def test_labels_are_made_as_needed_and_known_in_any_case(site, connect):
    site.open_issue(labels=["Known"])
    number, tracker = site.open_issue(), await connect()
    odd = "a/b_ü?" if site.settings["kind"] == "jira" else "a/b ü?"  # Jira allows no space.
    for label in (odd, odd, "known"):
        await tracker.set_label(number, label, True)
    assert sorted(label.lower() for label in site.labels(number)) == [odd, "known"]
    for label in (odd, "KNOWN", "never-there"):
        await tracker.set_label(number, label, False)
    assert site.labels(number) == set()


async def test_our_comment_is_known_by_its_marker_and_can_be_edited(site, connect):
    number, tracker = site.open_issue(), await connect()
    posted = await tracker.comment(number, "Started", "abc123")
    await tracker.edit_comment(number, posted, "Finished", "abc123")
    site.comment(number, "> " + site.comments(number)[0].replace("\n", "\n> "), by="outsider")
    ours, quote = await tracker.comments(number)
    assert ours.id == posted
    assert ours.body == "Finished"
    assert ours.marker == "abc123"
    assert quote.author.login == "outsider"
    assert quote.marker == ""


async def test_long_threads_and_histories_are_read_whole(site, connect):
    number, tracker = site.open_issue(), await connect()
    for count in range(100):
        site.comment(number, str(count))
    assert len(await tracker.comments(number)) == 100
    site.comment(number, "last")
    site.label(number, "ready")
    site.label(number, "bug")
    site.unlabel(number, "bug", by="owner")
    assert (await tracker.comments(number))[-1].body == "last"
    history = await tracker.history(await tracker.issue(number), edits=False)
    assert [(c.kind, c.value, c.actor.login) for c in history] == [
        ("labeled" if is_forge(site) else "moved", "ready", "member"),
        ("labeled", "bug", "member"),
        ("unlabeled", "bug", "owner"),
    ]


async def test_a_persons_quotes_and_code_come_back_as_markdown(site, connect):
    text = "Plain\n\n> quoted\n\n```\nfenced\n```\n\nAfter"
    site.comment(number := site.open_issue(), text)
    assert [comment.body for comment in await (await connect()).comments(number)] == [text]


async def test_access_tells_members_from_outsiders(site, connect):
    tracker, number = await connect(), site.open_issue()
    for login in ("owner", "member", "outsider"):
        site.comment(number, "Hello", by=login)
    authors = [*(comment.author for comment in await tracker.comments(number)), Actor("nobody")]
    found = [author.access or await tracker.access(author) for author in authors]
    if is_forge(site):  # There, the login alone is enough.
        assert [await tracker.access(Actor(author.login)) for author in authors] == found
    assert found == ["write", "write", "none", "none"]


async def test_blockers_come_with_their_state(site, connect):
    number, first, second = (site.open_issue() for _ in range(3))
    site.block(number, first)
    site.block(number, second)
    site.close(first)
    tracker = await connect()
    issue = await tracker.issue(number)
    blockers = issue.blocked_by or await tracker.blockers(issue)
    untouched = "" if is_forge(site) else "new"
    assert {(link.id, link.state) for link in blockers} == {(first, "done"), (second, untouched)}


async def test_a_label_filter_is_judged_at_once_and_an_unknown_label_matches_nothing(site, connect):
    number = site.open_issue(labels=["ready", "bug"])
    for label, fits in (("bug", True), ("typo", False)):
        tracker = await connect(query_filter=label_filter(site, label))
        issue = await tracker.issue(number)
        assert (issue.in_filter if is_forge(site) else await tracker.in_filter(issue)) is fits
