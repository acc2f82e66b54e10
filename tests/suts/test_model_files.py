"""A user's own model file, from a config alone."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from loadstone import InputError, Placement
from loadstone_suts.files.onnx_model import Onnx
from loadstone_suts.files.torch_model import TorchScript
from loadstone_suts.runtimes.onnx_sessions import open_session
from support.model_files import only, save_onnx
from support.runs import DISTILBERT, cli, needs_gpu, read_json, write_config


class Scale(torch.nn.Module):
    def forward(self, values, times):
        return {"scaled": values * times, "total": values.sum(1)}


def save_scale(form):
    example = torch.ones(3, 2), torch.ones(3, 1, dtype=torch.int32)
    if form == "script":
        torch.jit.script(Scale()).save("m.pt")
    elif form in ("export", "fixed export"):
        batch = {0: torch.export.Dim("batch", max=16)}
        shapes = {"values": batch, "times": batch} if form == "export" else None
        torch.export.save(torch.export.export(Scale(), example, dynamic_shapes=shapes), "m.pt2")
        return {"kind": "torchscript", "path": "m.pt2"}
    else:
        axis = "N" if form == "onnx" else "3"
        return save_onnx(
            f"""(float[{axis},2] values, int32[{axis},1] times) => (float[{axis},2] scaled, float[{axis}] total)
            <int64[1] one = {{1}}>
            {{ t = Cast<to=1>(times) scaled = Mul(values, t) total = ReduceSum<keepdims=0>(values, one) }}"""
        )
    return {"kind": "torchscript", "path": "m.pt"}


@pytest.mark.parametrize(
    ("form", "batch_axis", "nodes"),
    [
        ("onnx", "dynamic", 1),
        ("fixed onnx", 3, None),
        pytest.param("script", "dynamic", 1, marks=pytest.mark.full),
        ("export", "dynamic", None),
        pytest.param("fixed export", 3, None, marks=pytest.mark.full),
    ],
)
def test_several_inputs_and_outputs_are_scored_against_expected_values(form, batch_axis, nodes):
    lines = [{"v": [n, 0.5], "times": [3], "want": [3 * n, 1.5], "sum": n + 0.5 + (n == 4)} for n in range(10)]
    Path("d.jsonl").write_text("\n".join(map(json.dumps, lines)))
    dataset = {"kind": "jsonl", "path": "d.jsonl", "expected": {"scaled": "want", "total": "sum"}}
    result = only(
        {"model": save_scale(form), "dataset": dataset, "bind": {"inputs": {"values": "v"}}, "nodes": {"local": nodes}}
    )
    assert (result.accuracy["match"], result.settings["model"]["batch_axis"]) == (90, batch_axis)
    assert "d.jsonl:5, has 4.5 in place of 5.5" in result.warnings[-1]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"])
def test_every_ordinary_type(dtype, device):
    name = {"float32": "float", "float64": "double"}.get(dtype, dtype)
    save_onnx(f"({name}[N,2] x) => ({name}[N,2] output) {{ output = Identity(x) }}")
    torch.jit.script(torch.nn.Identity()).save("m.pt")
    array = np.array([[1, 0]], dtype)
    for model in (Onnx(Onnx.Options(path="m.onnx")), TorchScript(TorchScript.Options(path="m.pt", device=device))):
        place = Placement(model.resources().devices[0], 1, 1)
        model.load()
        outputs = model.instance(place)(dict.fromkeys(model.describe().signature.inputs, array))
        np.testing.assert_array_equal(outputs["output"], array, strict=True)


def test_a_model_with_a_signature_needs_no_data_set_and_the_shapes_are_printed():
    model = save_onnx("(float[4] x, int64[2,L] ids) => (float y) { y = ReduceSum<keepdims=0>(x) }")
    done = cli("run", write_config({"model": model}), "--duration", "0s")
    assert done.returncode == 0 and "A request holds x float32 [4], ids int64 [2, 64]." in done.stderr


def test_torchscript_can_be_given_the_signature_that_it_lacks():
    model = save_scale("script")
    with pytest.raises(InputError, match="does not give the shape of its input 'values'"):
        only({"model": model})
    inputs = {"a": {"shape": [2]}, "b": {"shape": [1], "dtype": "int64"}}
    assert only({"model": model | {"inputs": inputs}}).counts.ok == 1024


@pytest.mark.full
@pytest.mark.parametrize("outputs", ["int64[N] ids, float[N,4] scores", "int64[N] ids"])
def test_a_classifier_with_a_background_class_like_mlperfs_reference(outputs):
    model = save_onnx(
        f"""(float[N,3,2,2] image) => ({outputs}) <float[3,4] shift = {{0,1,0,0, 0,0,1,0, 0,0,0,1}}> {{
        means = ReduceMean<axes=[2,3], keepdims=0>(image) scores = MatMul(means, shift)
        ids = ArgMax<axis=1, keepdims=0>(scores) }}"""
    )
    for label, color in enumerate(["red", "lime", "blue"]):
        Path(f"set/{label}").mkdir(parents=True)
        Image.new("RGB", (5, 5), color).save(f"set/{label}/a.png")
    config = {"model": model | {"preprocess": {"size": 2}}, "dataset": {"kind": "imagenet", "path": "set"}}
    unshifted = only(config | {"bind": {"outputs": {"classes": "ids"}}})
    assert (
        unshifted.accuracy == {"top1": 0, "coverage": 100} and "add -1 to model.label_offset" in unshifted.warnings[-1]
    )
    assert only(config, overrides={"model.label_offset": -1}).accuracy["top1"] == 100


@pytest.mark.full
def test_a_model_file_takes_squad_through_bind():
    class FirstWord(torch.nn.Module):
        def forward(self, token_type_ids):
            first = (token_type_ids.cumsum(1) == 1).float()
            return first, first

    torch.jit.trace(FirstWord(), torch.zeros(1, 384)).save("m.pt")
    config = {"model": {"kind": "torchscript", "path": "m.pt"}, "dataset": {"kind": "squad", "tokenizer": DISTILBERT}}
    only(config | {"bind": {"outputs": {"start_logits": "output_0", "end_logits": "output_1"}}})
    assert read_json("out/Offline/accuracy/predictions.json")["tides-1"] == "Tides"


@pytest.mark.parametrize(("kind", "weights_only"), [("onnx", False), ("torchscript", False), ("torchscript", True)])
def test_a_file_that_is_no_model(kind, weights_only):
    torch.save({"w": torch.ones(1)}, "m.bin") if weights_only else Path("m.bin").write_text("version https://git-lfs")
    done = cli("run", write_config({"model": {"kind": kind, "path": "m.bin"}}))
    assert done.returncode == 2 and "m.bin is not a usable" in done.stderr
    assert ("torch.jit.save" in done.stderr) == weights_only


def test_a_shape_that_contradicts_the_signature_names_its_line():
    Path("d.jsonl").write_text('{"values": [1, 2], "times": [1]}\n\n{"values": [1, 2, 3], "times": [1]}')
    done = cli("run", write_config({"model": save_scale("onnx"), "dataset": {"kind": "jsonl", "path": "d.jsonl"}}))
    assert done.returncode == 2 and "d.jsonl:3 does not suit the model: input 'values' has shape [1, 3]" in done.stderr


def save_with_external_constant(folder, place, value, size=2):
    constant = onnx.numpy_helper.from_array(np.full(size, value, "f4"), "c")
    branch = "b () => (float[M] c) { c = Constant<value_float=0.0>() }"
    body = "c = Constant<value_float=0.0>()" if place == "attribute" else f"c = If<then_branch={branch}>(x)"
    save_onnx(f"(float[N,2] x) => (float[N,2] y) {{ {body} y = Add(x, c) }}")
    model = onnx.load("m.onnx")
    graph = model.graph if place == "attribute" else model.graph.node[0].attribute[0].g
    if place == "subgraph initialiser":
        del graph.node[0]
        graph.initializer.append(constant)
    else:
        graph.node[0].attribute[0].CopyFrom(onnx.helper.make_attribute("value", constant))
    Path(folder).mkdir()
    external = {"save_as_external_data": True, "location": "weights", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, f"{folder}/m.onnx", **external)
    return Onnx(Onnx.Options(path=f"{folder}/m.onnx", device="cpu"))


@pytest.mark.parametrize("place", ["attribute", "subgraph attribute", "subgraph initialiser"])
def test_external_weights_count_in_the_fingerprint_wherever_they_are_used(place):
    models = [save_with_external_constant(folder, place, value) for folder, value in [("a", 1), ("b", 1), ("c", 2)]]
    assert Path("a/m.onnx").read_bytes() == Path("c/m.onnx").read_bytes()
    for model in models:
        model.describe()
    assert models[0].fingerprint() == models[1].fingerprint() != models[2].fingerprint()


def test_external_weights_count_in_the_size():
    assert save_with_external_constant("small", "attribute", 1).resources().best_batch == 32
    assert save_with_external_constant("large", "attribute", 1, size=5 << 20).resources().best_batch is None


def test_a_provider_failure_is_raised_and_not_retried_on_another_provider(monkeypatch):
    from onnxruntime.capi import _pybind_state as native

    def fail_once(*arguments):
        monkeypatch.undo()
        raise native.EPFail("the device was lost")

    save_onnx("(float[N,2] x) => (float[N,2] y) { y = Relu(x) }")
    predict = open_session(Path("m.onnx").absolute())
    monkeypatch.setattr(native.InferenceSession, "run", fail_once)
    with pytest.raises(native.EPFail):
        predict({"x": np.ones((1, 2), "f4")})


def test_a_pytorch_file_never_runs_fp32_in_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    torch.jit.save(torch.jit.script(torch.nn.ReLU()), "relu.pt")
    model = TorchScript(TorchScript.Options(path="relu.pt"))
    model.resources()
    model.load()
    model.instance(Placement("cpu", 1, 1))
    assert not torch.backends.cudnn.allow_tf32
