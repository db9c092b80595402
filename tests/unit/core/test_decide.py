from dataclasses import replace

import pytest

from sortie_engine.core import events as on
from sortie_engine.core.effects import Move
from sortie_engine.core.record import Spend
from sortie_engine.protocol import CommandResult, Failure, Progress
from tests.support.life import BOT, MEMBER, OUTSIDER, TRIAGER, Life
from tests.support.workflows import workflow

CHAIN = {
    "rules": [
        {"name": "plan", "agent": "claude-code", "next": "build"},
        {"name": "build", "stage": "s-build"},
    ]
}
CRASH = Failure("port_exit", "it crashed")


@pytest.fixture
def life(tmp_path):
    def begin(author=MEMBER, **settings):
        return Life(workflow(tmp_path, **settings), author=author)

    return begin


def test_a_run_that_did_work_is_handed_off(life):
    one = life(tracker={"in_progress_state": "doing"}).read()
    assert one.phase == "running"
    assert one.issue.state == "doing"
    assert one.run().phase == "idle"
    assert one.issue.state == "review"
    assert one.record.wake_at is None


def test_no_change_goes_to_its_own_state_and_counts_as_work(life):
    one = life(tracker={"no_change_state": "done"}).read().run("no-change-needed", evidence="none")
    assert one.issue.state == "done"


def test_without_a_handoff_state_the_session_is_continued_after_a_second(life):
    one = life(tracker={"handoff_state": None}, agent={"max_turns": 1}).read().run(status="")
    assert one.phase == "retry_backoff"
    run = one.wait(1).read().record.run
    assert run.attempt == 1
    assert run.trigger == "continuation"
    assert run.session.id == "s1"


def test_failures_back_off_to_the_cap_and_start_fresh_sessions(life):
    one, delays = life().read(), []
    for _ in range(7):
        delays.append((one.run(failure=CRASH).record.retry.due_at - one.now) // 1000)
        assert one.wait(delays[-1]).read().record.run.session.id == ""
    assert delays == [10, 20, 40, 80, 160, 300, 300]


def test_an_error_that_a_retry_cannot_mend_parks_at_once(life):
    one = life().read().run(failure=Failure("turn_refused", "no"))
    assert one.phase == "agent_error"
    assert one.issue.labels == ("needs-human",)
    assert [notice.event for notice in one.notices] == ["issue.parked"]


def test_a_provider_limit_holds_the_agent_until_its_reset_and_costs_nothing(life):
    one = life(agent={"max_sessions": 1}).read()
    one.run(failure=Failure("usage_limit", "later", retry_at=one.now + 60_000))
    assert one.agent_outages["claude-code"].until == one.now + 60_000
    assert one.record.run.attempt == 0
    assert one.record.totals.sessions == 0
    assert one.record.unattended == ()


@pytest.mark.parametrize(
    ("policy", "evidence", "state"),
    [
        ("observed", "none", "ready"),
        ("observed", "unknown", "review"),
        ("strict", "unknown", "ready"),
        ("off", "none", "review"),
    ],
)
def test_the_evidence_policy_decides_the_handoff(life, policy, evidence, state):
    assert (
        life(tracker={"handoff_evidence": policy}).read().run(evidence=evidence).issue.state
        == state
    )


def test_three_absences_park_and_a_failure_between_them_changes_nothing(life):
    one = life().read().run(evidence="none").wait(10).read().run(failure=CRASH)
    assert one.wait(20).read().run(evidence="none").phase == "retry_backoff"
    assert one.wait(40).read().run(evidence="none").phase == "handoff_absence"


@pytest.mark.parametrize(
    ("snapshot", "stop"),
    [
        ({"state": "review"}, "not_active"),
        ({"is_closed": True}, "terminal"),
        ({"labels": ("Needs-Human",)}, "parked"),
        ({"state": "doing"}, None),
    ],
)
def test_a_run_stops_when_its_ticket_moves(life, snapshot, stop):
    one = life().read()
    one.step()
    assert one.change("moved", "", MEMBER, **snapshot).read().record.run.stop == stop


def test_an_unreadable_tracker_and_a_single_reading_of_no_state_stop_nothing(life):
    one = life().read()
    one.step()
    assert one.apply(on.Unreadable("503")).record.run.stop is None
    assert one.change("unlabeled", "ready", MEMBER, state="").read().record.run.stop is None
    assert one.wait(5).read().record.run.stop == "not_active"


def test_an_agent_that_moves_its_own_issue_may_finish_its_turn(life):
    one = life().read()
    one.step()
    one.apply(on.AgentWrites(one.record.run.id, Move("review", "ready", "agent")))
    assert one.change("moved", "review", MEMBER, state="review").read().record.run.stop is None
    assert one.step() == "ending"
    assert one.finish().record.last_run.status == "succeeded"


def test_a_lagging_read_after_the_handoff_starts_nothing_but_a_later_move_does(life):
    one = life().read()
    stale = one.issue
    fresh = one.run().issue
    one.issue = replace(stale, updated_at=fresh.updated_at)
    assert one.read().phase == "write_pending"
    assert one.wait(1).change("moved", "ready", MEMBER).read().phase == "running"


def test_a_handoff_that_the_tracker_refuses_parks_instead_of_running_again(life):
    one = life().read()
    perform = one.perform
    one.perform = lambda action: (
        on.Failed("422", "hopeless") if isinstance(action, Move) else perform(action)
    )
    assert one.run().phase == "write_failed"


def test_a_chain_hops_without_writing_a_state_and_then_hands_off(life):
    one = life(dispatch=CHAIN).read().run("no-change-needed")
    run, hop = one.record.run, one.record.hop
    assert one.issue.state == "ready"
    assert one.issue.labels == ("s-build",)
    assert run.route.rule == "build"
    assert hop.source == "plan"
    assert hop.outcome == "no_change"
    assert run.session.id == ""
    assert run.chain_id == one.record.last_run.chain_id
    assert one.run().issue.state == "review"
    assert one.record.hop is None


def test_a_chain_that_keeps_losing_its_label_ends_at_the_hop_limit(life):
    told = [{"kind": "tracker_comment", "events": ["stage.not_advanced"]}]
    one = life(dispatch=CHAIN | {"max_consecutive_hops": 2}, notifications=told).read()
    one.perform = lambda action, perform=one.perform: (
        on.Done() if action.kind == "label" else perform(action)
    )
    for _ in range(3):
        one.run().wait(11).read()
    assert one.issue.state == "review"
    assert "Reason: ceiling" in one.notices[0].body


def test_removing_the_label_releases_a_park_and_resumes_its_session(life):
    one = life().read().run("blocked\nWhich one?")
    run = one.wait(1).label("needs-human", False, TRIAGER).read().record.run
    assert run.release.gesture == "label_removed"
    assert run.release.park.statement == "Which one?"
    assert run.session.id == "s1"


def test_moving_a_parked_issue_releases_it_and_takes_the_label_off(life):
    one = (
        life().read().run("blocked").wait(1).change("moved", "doing", MEMBER, state="doing").read()
    )
    assert one.record.run.release.gesture == "state_changed"
    assert one.issue.labels == ()


@pytest.mark.parametrize("actor", [BOT, OUTSIDER])
def test_a_bot_or_an_outsider_releases_nothing(life, actor):
    one = life().read().run("blocked").wait(1).label("needs-human", False, actor)
    assert one.read().phase == "agent_blocked"


def test_one_gesture_releases_one_park(life):
    one = life().read().run("blocked").wait(1).label("needs-human", False).read().run("blocked")
    one.issue, one.history = replace(one.issue, labels=()), one.history[:-1]  # A lagging read.
    assert one.read().phase == "agent_blocked"


def test_runs_that_no_person_asked_for_end_in_a_park(life):
    one = life(agent={"max_unattended_runs": 3}).read()
    for actor in (BOT, MEMBER, BOT, BOT, BOT):
        assert one.phase == "running"
        one.wait(5).run().wait(5).change("moved", "ready", actor, state="ready").wait(1).read()
    assert one.phase == "run_limit"


def test_an_outsiders_issue_waits_for_a_members_gesture(life):
    one = life(author=OUTSIDER).change("moved", "ready", OUTSIDER)
    assert one.read().phase == "awaiting_approval"
    assert one.change("moved", "ready", BOT).read().phase == "awaiting_approval"
    assert one.change("moved", "ready", TRIAGER).read().phase == "running"
    assert life(author=OUTSIDER, trust={"triggers": "anyone"}).read().phase == "running"


@pytest.mark.parametrize(
    ("editor", "phase"),
    [(OUTSIDER, "awaiting_approval"), (None, "awaiting_approval"), (MEMBER, "running")],
)
def test_approval_covers_the_text_as_it_was(life, editor, phase):
    one = life(author=OUTSIDER, dispatch=CHAIN).change("moved", "ready", MEMBER).read()
    assert one.change("edited", "", editor, description="and more").run().phase == phase


def test_sorties_own_write_approves_no_edit_even_on_a_members_account(life):
    one = life(author=OUTSIDER, dispatch=CHAIN, tracker={"in_progress_state": "doing"})
    one.change("moved", "ready", MEMBER).apply(
        on.IssueRead(one.issue, "none", on.History(tuple(one.history)), capacity=one.capacity)
    )
    one.wait(1).change("edited", "", OUTSIDER, description="and more").wait(1).read()
    assert one.history[-1].value == "doing"
    assert one.run().phase == "awaiting_approval"


def test_an_outsider_who_reopens_an_approved_issue_needs_approval_again(life):
    one = life(author=OUTSIDER).change("moved", "ready", MEMBER).read()
    one.change("moved", "done", MEMBER, is_closed=True).read()
    assert one.change("reopened", "", OUTSIDER, is_closed=False).read().phase == "awaiting_approval"


def test_a_budget_is_announced_once_and_the_hold_ends_when_it_is_raised(life, tmp_path):
    one = life(agent={"max_sessions": 1}).read().run(failure=CRASH).wait(10).read().read()
    assert one.phase == "session_budget"
    assert [notice.event for notice in one.notices] == ["budget.held"]
    one.workflow = workflow(tmp_path, agent={"max_sessions": 2})
    assert one.read().phase == "running"


def test_a_live_run_is_stopped_at_its_cost_limit_and_a_crash_loses_none_of_its_spend(life):
    one = life(agent={"max_cost_usd": 1}).read()
    one.step(Spend(micro_usd=999_999))
    assert one.record.run.stop is None
    one.apply(on.Progressed(one.record.run.id, Progress(seq=9), Spend(micro_usd=10**6)))
    assert one.record.run.stop == "budget"
    one.perform = lambda action, perform=one.perform: (
        on.Probed("exited") if action.kind == "probe_runner" else perform(action)
    )
    one.apply(on.RunnerSuspect(one.record.run.id))
    assert one.read().phase == "money_budget"
    assert one.record.totals.micro_usd == 10**6


@pytest.mark.parametrize(
    ("answer", "phase"),
    [("alive", "running"), ("unknown", "retry_backoff"), ("exited", "retry_backoff")],
)
def test_at_the_end_of_a_lease_only_a_runner_known_to_be_alive_keeps_its_run(life, answer, phase):
    one = life().read()
    one.step()
    one.perform = lambda _: on.Probed(answer)
    one.wait(120).apply(on.Tick())
    assert (one.read().phase == "running") == (answer != "exited")
    one.wait(120 if one.record.run else 0).apply(on.Tick())
    assert one.read().phase == phase


def test_a_run_is_claimed_by_one_runner_and_late_calls_are_refused(life):
    one = life().read()
    run_id = one.record.run.id
    refusals = [
        bool(one.apply(on.Claimed(run_id, name)).refusal) for name in ("claimant", "claimant", "b")
    ]
    assert refusals == [False, False, True]
    assert one.record.totals.sessions == 1
    assert one.run().apply(on.Progressed(run_id, Progress(), Spend())).refusal


REVIEW = {"enabled": True, "verification_commands": ["make test"], "max_iterations": 2}
PASS, ITERATE = '{"verdict": "pass"}', '{"verdict": "iterate"}'


def test_self_review_iterates_to_its_cap_and_still_hands_off(life):
    one = life(self_review=REVIEW).read()
    steps = [
        one.step(),
        one.step(status="needs-human-review"),
        one.step(),
        one.step(verdict=ITERATE),
    ]
    steps += [one.step(), one.step(), one.step(verdict="nonsense")]
    assert steps == ["turn", "verify", "review", "fix", "verify", "review", "ending"]
    assert one.finish().issue.state == "review"
    assert one.record.last_run.review.status == "cap_reached"


@pytest.mark.parametrize(("exit_code", "signal"), [(0, "no-change-needed"), (1, ""), (None, "")])
def test_no_change_stands_only_after_a_clean_review(life, exit_code, signal):
    one = life(self_review=REVIEW).read()
    one.step()
    one.step(status="no-change-needed")
    one.step(checks=(CommandResult("make test", exit_code, ""),))
    assert one.step(verdict=PASS) == "ending"
    assert one.record.run.signal == signal


def test_blocked_during_a_review_parks(life):
    one = life(self_review=REVIEW).read()
    for report in (
        {},
        {"status": "needs-human-review"},
        {},
        {"status": "blocked\nHelp", "verdict": PASS},
    ):
        one.step(**report)
    assert one.finish().record.phase.park.statement == "Help"


def test_an_old_workspace_is_removed_without_asking_the_tracker(life):
    one = life(workspace={"retention_days": 30}).read().run()
    one.record = replace(one.record, workspace="/work")
    assert one.wait(29 * 86_400).apply(on.Tick()).record.phase.kind == "idle"
    assert one.wait(86_400).apply(on.Tick()).record.phase.kind == "chore"


def test_a_write_that_is_always_told_to_wait_ends_with_a_person_being_asked(life):
    one = life().read()
    perform = one.perform
    one.perform = lambda action: (
        on.Failed("slow down", "passing", one.now + 120_000)
        if isinstance(action, Move)
        else perform(action)
    )
    one.run()
    phases = [one.wait(120).read().phase for _ in range(720)]
    assert set(phases[:-1]) == {"write_pending"}
    assert phases[-1] == "write_failed"


def test_a_move_that_was_given_up_may_yet_show_and_brings_no_second_run(life):
    one = life(tracker={"in_progress_state": "doing"})
    perform = one.perform
    lost = on.Failed("the answer was lost", "passing")
    one.perform = lambda action: lost if isinstance(action, Move) else perform(action)
    one.read().wait(1).read().wait(2).read()
    one.perform = perform
    assert one.run().phase == "settling"  # This read may lag.
    assert one.change("moved", "doing", MEMBER, state="doing").read().issue.state == "review"


def test_states_and_labels_match_however_their_accents_are_encoded(tmp_path):
    rules = [{"name": "menu", "agent": "mock", "match": {"labels": "café*", "title": "crème"}}]
    flow = workflow(
        tmp_path, tracker={"active_states": ["prêt"]}, dispatch={"rules": rules}, mock={}
    )
    one = Life(flow, state="Pre\u0302t", labels=("Cafe\u0301s",), title="La cre\u0300me").read()
    assert one.record.run.route.rule == "menu"
