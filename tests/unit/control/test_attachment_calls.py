"""A runner can have the service fetch only what was listed for its own live run."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from sortie_engine import assembly
from sortie_engine.control.runners import attachment_choice, attachments
from sortie_engine.control.runners.tokens import Grant
from sortie_engine.core.issue import Actor, Attachment, Comment
from sortie_engine.core.record import Record
from tests.fakes.uploads import uploads_of
from tests.support.sites import BOARDS, FORGES, on
from tests.support.workflows import workflow


@pytest.fixture
async def context(site, tmp_path):
    async with assembly.visit(workflow(tmp_path, tracker=site.settings), scratch=True) as opened:
        yield opened


async def running(context, number):
    """The issue's record, with as much of a run as the calls look at."""
    issue = await context.tracker.issue(number)
    await context.runtime.store.write([context.tables.approved_texts.put(number, issue)])
    run = SimpleNamespace(id="run", feed_is_on=True, inbox=SimpleNamespace(offered={}))
    idle = Record(context.name, number)
    return SimpleNamespace(issue_id=number, run=run, comments=idle.comments, pull=idle.pull)


@on([name for name in FORGES + BOARDS if name != "gitea"])
async def test_a_ticket_without_files_costs_no_request(site, context):
    number = site.open_issue(body="![a](https://example.com/a.png)", by="outsider")
    site.comment(number, "See https://example.com/b.png")
    record, comments = await running(context, number), await context.readable_comments(number)
    site.exchanges.clear()
    assert (await attachments.for_turn(context, record, comments)).files == ()
    assert site.exchanges == []


@on(["gitlab"])
async def test_a_handle_serves_one_file_and_one_live_run(site, context, monkeypatch):
    uploads = uploads_of(site)
    number = site.open_issue(body=uploads.upload("", "a.log", b"log"))
    record, grant = await running(context, number), Grant(context.name, number, "run")

    async def read_record(_):
        return record

    monkeypatch.setattr(context.tables, "record", read_record)
    (file,) = (await attachments.for_turn(context, record, ())).files
    assert (await attachments.content(context, grant, file)).data == "bG9n"
    forged = replace(file, handle=file.handle.replace("a.log", "b.log"))
    assert (await attachments.content(context, grant, forged)).failure
    record.run.id = "later"
    for asking in (grant, grant._replace(run_id="later")):
        assert (await attachments.content(context, asking, file)).failure
    assert len(uploads.requests) == 1


@on(["jira_cloud"])
async def test_an_outsiders_comment_has_only_the_files_that_came_with_it(site, context):
    outsider, at = Actor("outsider", access="none"), "2027-01-02T10:00:00Z"
    files = (
        Attachment("1", "with.png", outsider, "2027-01-02T09:59:00Z"),
        Attachment("2", "later.png", outsider, "2027-01-02T10:05:00Z"),
        Attachment("3", "unknown.png"),
        Attachment("4", "others.png", Actor("other", access="none"), at),
    )
    comment = Comment("1", outsider, "Passed on", at, attachments=files)
    choice = await attachment_choice.of_comments(context, "1", [comment])
    assert [found.file.name for found in choice.found] == ["with.png"]
