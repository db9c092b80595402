import pytest

from sortie_engine.core.effects import Move
from sortie_engine.core.facts import History
from sortie_engine.core.issue import Change
from sortie_engine.core.record import Record, TrackerSync
from sortie_engine.core.tickets import gestures
from tests.support.life import MEMBER, OUTSIDER, Life
from tests.support.workflows import workflow


@pytest.mark.parametrize(("label", "present"), [("ready", True), ("done", False)])
def test_a_label_named_like_a_state_approves_only_where_states_are_labels(tmp_path, label, present):
    def labelled(**tracker):
        one = Life(workflow(tmp_path, tracker=tracker), author=OUTSIDER)
        return one.label(label, present).read()

    assert labelled().phase == "running"
    board = labelled(kind="linear", project="ENG")
    assert board.hold_code == "awaiting_approval"
    board.change("moved", "ready", MEMBER)
    board.read()
    assert board.phase == "running"


@pytest.mark.parametrize(("label", "is_gesture"), [("review", False), ("needs-human", True)])
def test_a_move_that_takes_a_second_try_is_no_gesture_of_the_account(tmp_path, label, is_gesture):
    flow = workflow(tmp_path)
    record = Record(
        flow.name, "1", sync=TrackerSync(own_writes=((Move("doing", "review", "start"), 0),))
    )
    late = Change("2", "unlabeled", label, MEMBER, 60_000)
    history = History((Change("1", "labeled", "doing", MEMBER, 0), late))
    assert gestures.in_history(record, history, flow) == ([late] if is_gesture else [])
