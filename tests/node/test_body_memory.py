import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from loadstone.node.body_memory import BodyMemory


@given(st.lists(st.tuples(st.sampled_from([20_000, 21_000, 90_000]), st.integers(0, 200), st.booleans()), max_size=20))
def test_memory_is_never_reused_while_a_model_keeps_a_view_of_it(bodies):
    memory, kept = BodyMemory(1 << 20), {}
    for number, (size, head, keeps) in enumerate(bodies):
        body = memory.take(size, head)
        body[:] = bytes([number]) * size
        tensor = np.ndarray(100, np.uint8, body, head)
        assert tensor.ctypes.data % 64 == 0
        if keeps:
            kept[number] = tensor[10:][None]
        del body, tensor
    assert all((view == number).all() for number, view in kept.items())


def test_memory_that_nothing_refers_to_is_reused():
    memory = BodyMemory(1 << 20)
    memory.take(100_000, 0)[:6] = b"before"
    decoy = np.zeros(128 << 10, np.uint8)
    assert memory.take(100_000, 0)[:6] == b"before" and not decoy.any()
