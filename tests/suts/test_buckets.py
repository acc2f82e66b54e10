"""Fixed shapes give each item what it would get alone."""

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from loadstone_suts.ranking import rank
from loadstone_suts.runtimes.buckets import Bucketed, Buckets, Recording


def mixed(batch):
    """Makes each token's output depend on its whole row, so that stale padding would show."""
    return {"y": batch["ids"] + batch["ids"].sum(axis=1, keepdims=True)}


@given(st.lists(st.tuples(st.integers(1, 600), st.integers(1, 200)), min_size=1, max_size=4), st.booleans())
def test_batches_of_any_shape_run_as_recorded_ones(shapes, sequences):
    replayed = []

    def record(buffers):
        outputs = mixed(buffers)

        def replay():
            replayed.append(buffers["ids"].shape)
            outputs["y"][...] = mixed(buffers)["y"]
            return outputs

        return Recording(buffers, replay)

    forward = Bucketed(Buckets(lambda: {"ids": np.zeros((2, 9), np.int64)}, 200 if sequences else None), record)
    for items, tokens in shapes:
        batch = {"ids": np.random.default_rng(items).integers(1, 99, (items, tokens if sequences else 9))}
        replayed.clear()
        np.testing.assert_array_equal(forward(batch)["y"], mixed(batch)["y"], strict=True)
        assert all(rows * width <= 16_384 and width < batch["ids"].shape[1] + 64 for rows, width in replayed)
        assert sum(rows for rows, _ in replayed) <= 2 * items


@given(st.lists(st.sampled_from([0.0, 1.0, 2.5, -3.0, -np.inf]), min_size=2, max_size=30), st.integers(1, 30))
@example([1.0, -np.inf, -np.inf], 3)
def test_the_best_classes_come_first_and_the_lower_of_two_equals(scores, top_k):
    expected = sorted(range(len(scores)), key=lambda number: -scores[number])[:top_k]
    assert rank(np.array([scores], np.float32), top_k, 0)["classes"].tolist() == [expected]
