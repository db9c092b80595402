"""The parsers of what agents and operators write, on generated input."""

from hypothesis import given
from hypothesis import strategies as st

from sortie_engine.core.comments.meaning import meaning_of
from sortie_engine.core.runs.self_review import parse_verdict
from sortie_engine.core.runs.turns import parse_status
from sortie_engine.trackers.github.query import matches

BLANKS = st.text(" \t\r\n", max_size=4)
LABELS = st.text("abcé -:(", min_size=1, max_size=5).filter(lambda name: name == name.strip())


@given(
    st.sampled_from(["", "\ufeff"]),
    BLANKS,
    st.sampled_from(["blocked", "needs-human-review", "no-change-needed"]),
    st.sampled_from([str.lower, str.upper, str.title]),
    BLANKS,
    st.text(st.characters(exclude_characters="\r")),
)
def test_a_status_means_the_same_however_it_is_saved(bom, before, signal, case, after, reason):
    text = f"{bom}{before}{case(signal)}{after}\n{reason}"
    assert parse_status(text, is_cut=False) == (signal, reason.strip())


@given(st.text())
def test_stray_text_is_no_signal_verdict_or_command(text):
    assert not any((parse_status(text, is_cut=False)[0], parse_verdict(text)))
    assert not meaning_of(text).is_addressed


@given(st.sets(LABELS), st.lists(st.tuples(st.booleans(), st.lists(LABELS, min_size=1))))
def test_label_qualifiers_agree_with_set_logic(labels, terms):
    query = " ".join(
        "-" * negated + "label:" + ",".join(f'"{name.upper()}"' for name in names)
        for negated, names in terms
    )
    expected = all(labels.isdisjoint(names) == negated for negated, names in terms)
    assert matches(query, {"labels": [{"name": name} for name in labels]}) is expected


@given(st.lists(st.sampled_from([*' ",():-@*é', "label", "no", "bug", " AND ", " NOT "])))
def test_a_filter_with_an_alternative_is_never_refused_without_a_search(pieces):
    assert matches("label:bug OR " + "".join(pieces), {"labels": []}) is None
