"""Samples of different lengths share a batch once the user says how to pad them."""

import numpy as np
import pytest

from loadstone import InputError, Signature, Tensor
from loadstone.engine.padding import Padding
from support.model_files import matched, save_onnx

SIGNATURE = Signature(inputs={"x": Tensor(shape=(-1,)), "mask": Tensor(shape=(-1,), dtype="int32")})
CENTRED = """(float[N,L] x, float[N,L] mask) => (float[N,L] y) <int64[1] one = {1}> {
    kept = Mul(x, mask) total = ReduceSum(kept, one) count = ReduceSum(mask, one)
    mean = Div(total, count) y = Sub(x, mean) }"""


def predict(batch):
    x, mask = batch["x"], batch["mask"]
    mean = (x * mask).sum(1) / mask.sum(1)
    return {
        "mean": mean,
        "sums": np.pad(x, [(0, 0), (1, 0)]).cumsum(1),
        "pairs": x[:, :, None] * x[:, None],
        "fixed": np.tile(mean, (9, 1)).T,
    }


@pytest.mark.parametrize("seed", range(20))
def test_a_padded_sample_gets_the_outputs_that_it_gets_alone(seed):
    generator = np.random.default_rng(seed)
    padding = Padding(5, "mask", SIGNATURE)
    shapes = [(generator.integers(1, 3), generator.integers(1, 10)) for _ in range(6)]
    samples = [padding.with_mask({"x": generator.random(shape, "f4")}) for shape in shapes]
    padding.try_out(predict, samples)
    common = padding.common_shapes(samples)
    outputs, start = predict(padding.merge(samples, common)), 0
    for sample in samples:
        rows = {name: array[start : start + len(sample["x"])] for name, array in outputs.items()}
        start += len(sample["x"])
        for name, array in padding.trim(rows, sample, common).items():
            np.testing.assert_allclose(array, predict(sample)[name], rtol=1e-5, strict=True)


@pytest.mark.parametrize("lengths", [(2, 5), (3, 3)])
def test_a_padding_that_changes_an_output_is_refused(lengths):
    samples = [{"x": np.ones((1, length), "f4")} for length in lengths]
    with pytest.raises(InputError, match=r"'y' changes when a sample is padded.*engine\.pad_mask"):
        Padding(0, None, SIGNATURE).try_out(lambda batch: {"y": batch["x"].mean(1)}, samples)


def test_each_output_is_cut_by_its_own_inputs_length():
    padding = Padding(0, None, Signature())
    padding.try_out(dict, [{"a": np.ones((1, length)), "b": np.ones((1, length))} for length in (2, 5)])
    sample, shapes = {"a": np.ones((1, 1)), "b": np.ones((1, 3))}, {"a": (5,), "b": (5,)}
    trimmed = padding.trim(padding.merge([sample], shapes), sample, shapes)
    assert (trimmed["a"].shape, trimmed["b"].shape) == ((1, 1), (1, 3))


def test_a_change_of_class_is_looked_for_all_through_the_file():
    samples = [{"x": np.full((1, 2 + number % 5), number // 100, "f4")} for number in range(200)]
    with pytest.raises(InputError, match="'y' changes"):
        Padding(0, None, SIGNATURE).try_out(lambda batch: {"y": batch["x"].mean(1) > 0.5}, samples)


def test_an_output_with_a_stride_is_refused():
    samples = [{"x": np.ones((1, length), "f4")} for length in (2, 9)]
    with pytest.raises(InputError, match="does not grow one for one"):
        Padding(0, None, SIGNATURE).try_out(lambda batch: {"y": batch["x"][:, ::2]}, samples)


def test_a_wrong_name_value_or_missing_input_is_refused():
    with pytest.raises(InputError, match="no input 'maks'"):
        Padding(0, "maks", SIGNATURE)
    samples = [{"x": np.ones((1, length), "f4"), "mask": np.ones((1, length), "i4")} for length in (1, 2)]
    with pytest.raises(InputError, match="int32 cannot hold"):
        Padding(0.5, None, SIGNATURE).try_out(predict, samples)
    with pytest.raises(InputError, match="a value for each input whose length varies"):
        Padding({"x": 0}, None, SIGNATURE).try_out(predict, samples)


@pytest.mark.parametrize("nodes", [None, pytest.param(1, marks=pytest.mark.full)])
def test_a_model_file_is_batched_across_lengths(nodes):
    inputs = [np.arange(length) ** 2.0 for length in range(1, 41)]
    lines = [{"x": x, "want": x - x.mean()} for x in inputs]
    engine = {"pad_mask": "mask", "max_wait": "50ms"}
    matched(save_onnx(CENTRED), lines, engine=engine, nodes={"local": nodes, "max_in_flight": 40})
    assert np.load("out/Offline/accuracy/queries.npz")["batch"].max() > 1
