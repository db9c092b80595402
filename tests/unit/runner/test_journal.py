"""A run's transcript has a bound."""

from sortie_engine.runner import journal
from sortie_engine.runner.clock import AwakeClock


def test_an_agent_that_prints_without_end_is_cut_once_and_still_followed():
    kept = journal.Journal(AwakeClock())
    for _ in range(3000):
        kept.note("output", "x" * 8000)
    kept.note("tool_call", '{"file_path": "menu"}', tool="Write")
    kept.note("info", "verification ended")
    events = []
    while kept.unsent:
        kept.acknowledge(report := kept.report())
        events += report.events
    assert sum(len(event.text) for event in events) < journal.AGENTS_MAX_CHARS
    said = [event.text.partition(":")[0] for event in events if event.kind != "output"]
    assert said == ["transcript cut", "verification ended"]
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert (kept.tool_calls, kept.written) == (1, {"menu"})
