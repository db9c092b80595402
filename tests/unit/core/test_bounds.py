"""However long an issue lives, its record stops growing, and still acts on each thing once."""

from dataclasses import replace

import pytest

from sortie_engine.core import events as on
from sortie_engine.core import notes
from sortie_engine.core.comments import feed
from sortie_engine.core.decision import Refused
from sortie_engine.core.effects import Notify
from sortie_engine.core.issue import Comment, Link
from sortie_engine.core.runs.model import Spend
from sortie_engine.core.times import rfc3339
from sortie_engine.protocol import Finish
from tests.support.life import MEMBER, Life
from tests.support.workflows import workflow


@pytest.fixture
def one(tmp_path):
    life = Life(workflow(tmp_path))
    life.issue = replace(life.issue, updated_at=rfc3339(life.now))
    life.read()
    return life


def add_comments(one, body, count):
    for _ in range(count):
        one.wait(1)
        one.comments += (Comment(str(len(one.comments)), MEMBER, body, rfc3339(one.now)),)


def commands_met(one):
    decided = one.apply(on.CommentsRead(one.comments, str(len(one.comments))))
    return sum(isinstance(n, notes.CommandIgnored | notes.CommandObeyed) for n in decided.notes)


def test_old_commands_are_forgotten_by_id_and_still_not_obeyed_again(one):
    for _ in range(3):
        add_comments(one, "/sortie stop", 90)
        assert commands_met(one) == 90
        assert commands_met(one) == 0
    assert len(one.record.comments.commands_done) == 100


def test_a_long_thread_gives_its_newest_comments_once_and_says_that_there_are_more(one):
    add_comments(one, "A remark", 700)
    first = feed.pending(one.record, one.record.run, one.comments)
    assert first.new == one.comments[200:]
    assert feed.block(first).startswith("200 older comments on the issue are not shown")
    one.step()
    for _ in range(4):
        add_comments(one, "Another", 300)
        one.step()
        assert set(one.record.run.inbox.offered) == {c.id for c in one.comments[-300:]}
    assert len(one.record.comments.delivered) == 1000


def test_messages_for_a_destination_that_is_down_stop_piling_up(tmp_path):
    hook = {"kind": "webhook", "url": "https://example.com/", "max_per_session": 500}
    one = Life(
        workflow(tmp_path, notifications=[hook | {"events": ["agent.message", "session.stopped"]}])
    )
    one.read()
    one.step()
    message = on.AgentNotifies(one.record.run.id, Notify("agent.message", "info", "a", "b", 0))
    answers = [one.apply(message) for _ in range(101)]
    assert [isinstance(answer, Refused) for answer in answers] == [False] * 100 + [True]
    one.step(status="blocked")
    one.apply(on.Finished(one.record.run.id, Finish(), Spend()))
    decided = one.apply(on.IssueRead(one.issue))
    assert any(isinstance(note, notes.MessageDropped) for note in decided.notes)
    assert len(one.record.outbox.in_lane(one.workflow.subscribers("agent.message")[0].id)) == 100
    assert one.record.outbox.faults


def test_an_issue_waits_for_more_blockers_than_its_record_keeps(tmp_path):
    blockers = [Link(str(number), str(number), "ready") for number in range(2, 152)]
    one = Life(workflow(tmp_path), blocked_by=tuple(blockers))
    one.read()
    assert len(one.record.sync.blockers) == 100
    closed = (replace(link, is_closed=True) for link in blockers[:100])
    one.issue = replace(one.issue, blocked_by=(*closed, *blockers[100:]))
    one.read()
    assert one.record.sync.blockers == tuple(link.id for link in blockers[100:])
