"""An ONNX file runs on OpenVINO, or on a named provider, only if that really gives its outputs."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

import loadstone
from loadstone import InputError, Placement
from loadstone_suts.files.onnx_model import Onnx
from loadstone_suts.runtimes.openvino_models import has_precision

GENERATOR = np.random.default_rng(0)
WEIGHTS, ROWS = GENERATOR.normal(size=(2, 64, 64)).astype(np.float32)
needs_bf16 = pytest.mark.skipif(not has_precision("bf16"), reason="this CPU has no bf16")


def write_model(body="y = MatMul(x, w)"):
    model = parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 17]> g (float[N,64] x) => (float[N,64] y) {{ {body} }}'
    )
    model.graph.initializer.append(numpy_helper.from_array(WEIGHTS, "w"))
    onnx.save(model, "m.onnx")


def tried_out(rows, **options):
    model = Onnx(Onnx.Options(path="m.onnx", **options))
    model.resources()
    model.load()
    model.try_out([{"x": row[None]} for row in rows])
    return model


@pytest.mark.parametrize(
    ("precision", "least", "most"), [("fp32", 0, 1e-4), pytest.param("bf16", 1e-3, 0.5, marks=needs_bf16)]
)
def test_openvino_computes_in_the_precision_that_was_asked_for(precision, least, most):
    write_model()
    model = tried_out(ROWS[:4], runtime="openvino", precision=precision)
    outputs = model.instance(Placement("cpu", 1, 2))({"x": ROWS})
    assert least <= np.abs(outputs["y"] - ROWS @ WEIGHTS).max() <= most
    assert model.fingerprint() != tried_out(ROWS[:4]).fingerprint()


@needs_bf16
def test_a_precision_that_ruins_the_outputs_is_refused():
    write_model("z = MatMul(x, w) y = Sin(z)")
    with pytest.raises(InputError, match="does not agree with ONNX Runtime on the CPU: 'y' is off by"):
        tried_out(1000 * ROWS[:4], runtime="openvino", precision="bf16")


def test_a_provider_that_runs_nothing_is_refused():
    write_model()
    with pytest.raises(InputError, match="took none of the model's operators"):
        tried_out(ROWS[:4], provider="azure")


@pytest.mark.full
def test_a_profile_on_openvino_has_its_operators():
    write_model()
    config = {"model": {"kind": "onnx", "path": "m.onnx", "runtime": "openvino"}, "trace": "framework"}
    summary = loadstone.run(config, scenarios=["SingleStream"], duration="100ms")
    assert summary.results[0].settings["model"]["runtime"] == "openvino"
    assert any(b"FullyConnected" in file.read_bytes() for file in summary.folder.rglob("*.json"))
