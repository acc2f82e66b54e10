"""Makes a few random edits to good bytes."""

from hypothesis import strategies as st

EDITS = st.lists(
    st.tuples(
        st.integers(0, 200),
        st.integers(0, 3),
        st.binary(max_size=2) | st.sampled_from([bytes([byte]) for byte in b'019-.,;:e[]{}"\n\t *&']),
    ),
    max_size=3,
)


def mangled(good, edits):
    content = bytearray(good)
    for place, length, inserted in edits:
        content[place % len(content) : place % len(content) + length] = inserted
    return bytes(content)
