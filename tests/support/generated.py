"""Input for property tests."""

from hypothesis import strategies as st

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


@st.composite
def damaged(draw, value):
    """The value with one part of it replaced."""
    if not (value and isinstance(value, dict | list)) or draw(st.integers(0, 9)) == 0:
        return draw(JSON)
    copy = value.copy()
    place = draw(st.sampled_from(list(value if isinstance(value, dict) else range(len(value)))))
    copy[place] = draw(damaged(value[place]))
    return copy
