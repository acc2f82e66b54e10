"""Whether a model file's first axis is a batch axis is found by running it."""

import numpy as np
import pytest
import torch

from loadstone import InputMaker, RunError
from loadstone_suts.files.onnx_model import Onnx
from loadstone_suts.files.torch_model import TorchScript
from support.model_files import matched, only, onnx_answer, opened, save_onnx

RUNNING_SUM = "<int64 zero = {0}> { y = CumSum(x, zero) }"
ABOVE_HALF = "<float half = {0.5}> { big = Greater(x, half) at = NonZero(big) y = Transpose(at) }"


def tried(model):
    model.resources()
    model.load()
    maker = InputMaker(model.describe())
    model.try_out([maker.sample(0, index) for index in range(8)])
    return model.describe()


def tried_onnx(graph):
    return tried(Onnx(Onnx.Options(path=save_onnx(graph)["path"], device="cpu")))


def generated_shapes(description):
    return {name: tensor.shape for name, tensor in InputMaker(description).tensors.items()}


@pytest.mark.parametrize(
    ("graph", "evidence", "shapes"),
    [
        (f"(float[T,2] x) => (float[T,2] y) {RUNNING_SUM}", "outputs change", {"x": (64, 2)}),
        (f"(float[5,2] x) => (float[5,2] y) {RUNNING_SUM}", "outputs change", {"x": (5, 2)}),
        (f"(float[?,?] x) => (float[?,?] y) {RUNNING_SUM}", "outputs change", {"x": (64, 64)}),
        (
            "(float[N,2] x) => (float[N,2] y) <float tiny = {0.001}>"
            "{ mean = ReduceMean<axes=[0]>(x) faint = Mul(mean, tiny) y = Add(x, faint) }",
            "outputs change",
            {"x": (64, 2)},
        ),
        (f"(float[N,3,4,4] x) => (int64[M,4] y) {ABOVE_HALF}", "for a batch of 1", {"x": (1, 3, 4, 4)}),
        (f"(float[2,3,4,4] x) => (int64[M,4] y) {ABOVE_HALF}", "for a batch of 2", {"x": (2, 3, 4, 4)}),
        ("(float[N,2] x) => (float[M,2] y) { y = ReduceMax<axes=[0]>(x) }", "for a batch of 2", {"x": (64, 2)}),
        (
            "(float[T,2] x) => (float[M,2] y) <int64[1] third = {2}> { y = Gather(x, third) }",
            "fails where that axis has the length 1",
            {"x": (64, 2)},
        ),
        ("(float[seq,batch,2] x) => (float[seq,batch,2] y) { y = Relu(x) }", "'batch' on a later", {"x": (64, 1, 2)}),
        (
            "(float[?,3,2] x) => (float[?,3,2] y, float[1,3,2] last) <int64 zero = {0}>"
            "{ y = CumSum(x, zero) last = ReduceMax<axes=[0]>(y) }",
            "outputs change",
            {"x": (64, 3, 2)},
        ),
        ("(float[?,1,2] x) => (float[1,1,2] y) { y = ReduceMax<axes=[0]>(x) }", "a batch of 2", {"x": (64, 1, 2)}),
        (
            "(float[?,2] x) => (float[?,2] y, float[1,2] most) { y = Relu(x) most = ReduceMax<axes=[0]>(x) }",
            "the output 'most'",
            {"x": (1, 2)},
        ),
        ("(float[N,N] x) => (float[N,N] y) { y = Relu(x) }", "'N' on a later", {"x": (64, 64)}),
        (
            "(float[batch_size,T] x, float[3] k) => (float[batch_size,T] y) { y = Relu(x) }",
            "the inputs differ",
            {"x": (1, 64), "k": (3,)},
        ),
        (
            "(float[unk__1,T] x, int64[unk__1] n, float k) => (float[unk__1,T] y) { y = Relu(x) }",
            "has no axes",
            {"x": (1, 64), "n": (1,), "k": ()},
        ),
        (
            "(float[nodes,4] x, int64[edges,2] e) => (float[nodes,4] y) { y = Relu(x) }",
            "the inputs differ",
            {"x": (64, 4), "e": (64, 2)},
        ),
    ],
)
def test_a_first_axis_that_is_no_batch_is_found_and_a_sample_stays_one_sample(graph, evidence, shapes):
    description = tried_onnx(graph)
    assert not description.signature.batched and evidence in description.caveats[0]
    assert generated_shapes(description) == shapes


@pytest.mark.parametrize("first", ["N", "4", "1", "?"])
def test_a_real_batch_axis_is_kept_without_a_word(first):
    description = tried_onnx(f"(float[{first},T] x) => (float[{first},T] y) {{ y = Softmax(x) }}")
    assert description.signature.batched and not description.caveats


@pytest.mark.parametrize(
    "graph",
    [
        "(string[N,1] x) => (string[N] y) <int64[1] flat = {-1}> { y = Reshape(x, flat) }",
        # As LightGBM's converter declares its labels.
        "(float[N,2] x) => (int64[1] y) { y = ArgMax<axis=1, keepdims=0>(x) }",
    ],
)
def test_text_and_a_wrongly_declared_output_do_not_hide_a_batch_axis(graph):
    description = tried_onnx(graph)
    assert description.signature.batched and not description.caveats


class OneImage(torch.nn.Module):
    def forward(self, x):
        return x.permute(0, 2, 1)[0]


class TimeFirst(torch.nn.Module):
    def forward(self, x):
        return x.permute(1, 0)


@pytest.mark.parametrize("module", [OneImage, TimeFirst])
def test_a_file_without_shapes_gets_the_data_in_the_form_that_runs(module):
    torch.jit.script(module()).save("m.pt")
    model, x = TorchScript(TorchScript.Options(path="m.pt", device="cpu")), np.arange(6.0).reshape(2, 3)
    opened(model)
    model.try_out([{"x": x[None]}, {"x": x[None] + 1}])
    description, forward = opened(model)
    assert not description.signature.batched and forward({"x": x})["output"].tolist() == x.T.tolist()


def test_random_outputs_leave_the_axis_a_stated_assumption():
    description = tried_onnx("(float[N,2] x) => (float[N,2] y) { y = RandomUniformLike(x) }")
    assert description.signature.batched and "is assumed to count items" in description.caveats[0]


def test_rows_that_go_wrong_later_name_the_key_and_are_never_cut_to_fit():
    save_onnx(f"(float[2,2] x) => (int64[M,2] y) {ABOVE_HALF}")
    _, forward = opened(Onnx(Onnx.Options(path="m.onnx")))
    with pytest.raises(RunError, match=r"Set model\.batch_axis: none"):
        forward({"x": np.ones((1, 2), "f4")})


def test_an_exported_minimum_batch_is_filled_up_to():
    shapes = {"input": {0: torch.export.Dim("n", min=4, max=8)}}
    torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(5, 2),), dynamic_shapes=shapes), "m.pt2")
    model = TorchScript(TorchScript.Options(path="m.pt2", device="cpu"))
    assert tried(model).signature.batched and model.resources().batch_limit == 8
    assert opened(model)[1]({"input": np.array([[-1, 2]], "f4")})["output"].tolist() == [[0, 2]]


@pytest.mark.parametrize("nodes", [None, pytest.param(1, marks=pytest.mark.full)])
def test_sequences_are_never_joined_along_time(nodes):
    model = save_onnx(f"(float[T,2] x) => (float[T,2] y) {RUNNING_SUM}")
    inputs = [np.random.default_rng(seed).random((2 + seed % 3, 2), "f4") for seed in range(12)]
    result = matched(model, [{"x": x, "want": onnx_answer(x=x)} for x in inputs], nodes={"local": nodes})
    assert result.settings["model"]["batch_axis"] == "none" and "Nothing is batched" in result.warnings[0]


@pytest.mark.full
def test_only_the_shapes_that_ran_are_reported():
    result = only({"model": save_onnx(f"(float[T,L] x) => (float[T,L] y) {RUNNING_SUM}")})
    assert [text for text in result.warnings if "any length" in text] == [
        "'x' may have any length, and was given [64, 64]. Choose another with --set 'dataset.inputs.x.shape=[64, 64]'."
    ]


@pytest.mark.full
def test_a_failure_on_generated_inputs_is_owned():
    model = save_onnx("(float[N,L] x) => (float[N,1] y) <float[3,1] w = {1,2,3}> { y = MatMul(x, w) }")
    with pytest.raises(RunError, match="Loadstone guessed these inputs"):
        only({"model": model})
    assert only({"model": model, "dataset": {"kind": "synthetic", "inputs": {"x": {"shape": [3]}}}}).counts.ok == 1024
