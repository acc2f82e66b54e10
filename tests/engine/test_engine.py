import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadstone import InputError, Model, Resources, Signature, Tensor
from loadstone.config.scenarios import MultiStream, Offline, Server, SingleStream
from loadstone.config.schema import EngineOptions
from loadstone.engine.batcher import WINDOW, Batcher
from loadstone.engine.sizing import size_engine
from support.engines import run, start


class Squares(Model):
    def __init__(self):
        self.batches = []

    def predict(self, batch):
        self.batches.append(batch["x"])
        if (batch["x"] < 0).any():
            raise ValueError("negative")
        return {"y": batch["x"] ** 2 + batch.get("bias", 0)}


class Sorted(Squares):
    def length(self, sample):
        return int(sample["x"].flat[0])


def numbers(*values):
    return [{"x": np.array([value])} for value in values]


samples = st.builds(
    lambda values, width, dtype: {"x": np.tile(np.array(values, dtype)[:, None], width)},
    st.lists(st.integers(-1, 50), min_size=1, max_size=9),
    st.sampled_from([1, 1, 1, 2]),
    st.sampled_from(["int64", "int64", "float32"]),
)


@given(
    st.lists(st.lists(samples, min_size=1, max_size=8), max_size=5),
    st.integers(1, 3),
    st.integers(0, 12),
    st.sampled_from([Squares, Sorted]),
)
def test_answers_do_not_depend_on_merging_splitting_or_order(queries, instances, max_batch, kind):
    model = kind()
    outcomes = run(model, queries, instances=instances, max_batch=max_batch, isolate=True)
    for sample, outcome in zip((sample for query in queries for sample in query), outcomes, strict=True):
        if (sample["x"] < 0).any():
            assert "ValueError: negative" in outcome
        else:
            np.testing.assert_array_equal(outcome["y"], sample["x"] ** 2, strict=True)
    assert not max_batch or all(len(batch) <= max_batch for batch in model.batches)


def test_a_query_is_sorted_by_length_and_cut_into_full_batches():
    run(model := Sorted(), [numbers(3, 9, 1, 7, 5)], max_batch=2)
    assert [batch.tolist() for batch in model.batches] == [[9, 7], [5, 3], [1]]


def test_a_query_of_many_windows_loses_nothing():
    outcomes = run(Sorted(), [numbers(*range(2 * WINDOW + 5))], max_batch=100, instances=2)
    assert [int(outcome["y"][0]) for outcome in outcomes] == [number**2 for number in range(2 * WINDOW + 5)]


@pytest.mark.parametrize(
    ("max_wait", "count", "flush"), [(600, 3, False), (600, 2, True), (0.02, 1, False)], ids=["full", "flush", "limit"]
)
def test_waiting_for_batch_mates_ends(max_wait, count, flush):
    engine, ended = start(model := Squares(), max_batch=3, max_wait=max_wait)
    for ticket in range(count):
        engine.submit(ticket, numbers(ticket))
    if flush:
        engine.flush()
    ended.get(timeout=30)
    assert model.batches[0].tolist() == list(range(count))
    engine.close()


def test_a_batch_with_room_left_waits_out_the_limit():
    batcher, began = Batcher(3, 0.05, None, None), time.perf_counter()
    for ticket in range(2):
        batcher.put(ticket, numbers(ticket))
    assert [ticket for ticket, *_ in batcher.take()] == [0, 1]
    assert time.perf_counter() - began >= 0.05


def test_an_input_of_the_whole_sample_reaches_each_of_its_items():
    signature = Signature(inputs={"x": Tensor(dtype="int64"), "bias": Tensor(dtype="int64", per_sample=True)})
    query = [{"bias": np.array([100]), "x": np.array([1, 2, 3])}, {"bias": np.array([200]), "x": np.array([4])}]
    outcomes = run(Squares(), [query], signature=signature, max_batch=2)
    assert [outcome["y"].tolist() for outcome in outcomes] == [[101, 104, 109], [216]]


def test_a_model_with_no_batch_axis_gets_bare_items():
    (outcome,) = run(model := Squares(), [[{"x": np.array([[1, 2], [3, 4]])}]], signature=Signature(batched=False))
    assert [batch.shape for batch in model.batches] == [(2,), (2,)]
    assert outcome["y"].tolist() == [[1, 4], [9, 16]]


def test_an_asynchronous_model_may_call_back_twice_or_with_an_error():
    class Remote(Model):
        def submit(self, batch, done):
            outcome = OSError("link down") if batch["x"][0] == 2 else {"y": -batch["x"]}
            threading.Timer(0.001, lambda: (done(outcome), done(outcome))).start()

    first, second, third = run(Remote(None), [numbers(1, 2, 3)])
    assert (first["y"][0], third["y"][0]) == (-1, -3)
    assert "link down" in second


def test_instances_are_dealt_over_the_devices_and_run_at_once():
    together, devices = threading.Barrier(4), []

    class Placed(Model):
        def instance(self, placement):
            devices.append(placement.device)
            return lambda batch: {"y": np.array([together.wait(30)])}

    outcomes = run(Placed(None), [numbers(1, 2, 3, 4)], instances=4, resources=Resources(("cuda:0", "cuda:1")))
    assert sorted(int(outcome["y"][0]) for outcome in outcomes) == [0, 1, 2, 3]
    assert devices == ["cuda:0", "cuda:1", "cuda:0", "cuda:1"]


@pytest.mark.parametrize(
    ("scenario", "devices", "expected"),
    [
        (Offline(), ("cpu",), (16, 1, 32)),
        (SingleStream(), ("cpu",), (1, 16, 32)),
        (MultiStream(), ("cpu",), (8, 2, 1)),
        (Server(), ("cpu",), (4, 4, 32)),
        (Offline(), ("cuda:0", "cuda:1"), (2, 8, 32)),
    ],
)
def test_auto_suits_the_scenario(scenario, devices, expected):
    settings = size_engine(EngineOptions(), Resources(devices, parallel=True, best_batch=32), 16, scenario)
    assert (settings.instances, settings.threads, settings.max_batch) == expected


def test_a_batch_over_the_models_limit_is_refused():
    with pytest.raises(InputError, match="at most 1 a batch"):
        size_engine(EngineOptions(max_batch=8), Resources(batch_limit=1), 2, Offline())


def test_a_model_that_works_in_place_leaves_the_samples_alone():
    class InPlace(Model):
        def predict(self, batch):
            batch["x"] += 1
            return batch

    assert [outcome["x"].tolist() for outcome in run(InPlace(None), [numbers(1)] * 3)] == [[2]] * 3


def test_python_objects_are_no_output():
    class Wordy(Model):
        def predict(self, batch):
            return {"y": np.array(["yes"], object)}

    assert "holds Python objects" in run(Wordy(None), [numbers(1)])[0]


@given(st.lists(st.lists(samples, min_size=1, max_size=8), max_size=5), st.integers(0, 12))
def test_on_the_callers_thread_every_answer_is_right_and_comes_within_submit(queries, max_batch):
    engine, ended = start(Squares(), max_batch=max_batch, isolate=True, inline=True)
    for query in queries:
        engine.submit(0, query)
        outcomes = dict(ended.get_nowait() for _ in query)
        for ticket, sample in enumerate(query):
            if (sample["x"] < 0).any():
                assert "ValueError: negative" in outcomes[ticket]
            else:
                np.testing.assert_array_equal(outcomes[ticket]["y"], sample["x"] ** 2, strict=True)
    assert ended.empty()


class Zeroing(Model):
    def predict(self, batch):
        self.given = batch["x"]
        batch["x"][...] = 0
        return batch


@pytest.mark.parametrize("reads_only", [False, True])
def test_a_model_cannot_spoil_a_sample_even_one_that_is_not_copied(reads_only):
    model, sample = Zeroing(None), {"x": np.ones((1, 5000))}
    (outcome,) = run(model, [[sample]], resources=Resources(reads_only=reads_only))
    assert sample["x"].all() and sample["x"].flags.writeable
    assert np.shares_memory(model.given, sample["x"]) == reads_only == ("read-only" in outcome)
