"""Small model files, and accuracy runs of them against their own runtime's answers."""

import json
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime

import loadstone


def save_onnx(graph):
    header = '<ir_version: 9, opset_import: ["" : 17, "ai.onnx.ml" : 3]>'
    onnx.save(onnx.parser.parse_model(f"{header} g {graph}"), "m.onnx")
    return {"kind": "onnx", "path": "m.onnx"}


def onnx_answer(**inputs):
    return onnxruntime.InferenceSession("m.onnx").run(None, inputs)[0]


def only(config, **options):
    (result,) = loadstone.run(config, out="out", overwrite=True, mode="accuracy", **options).results
    assert result.valid, result.reasons
    return result


def matched(model, lines, output="y", **sections):
    """Runs lines whose `want` holds the expected output, and requires every one to match."""
    Path("d.jsonl").write_text("\n".join(json.dumps(line, default=np.ndarray.tolist) for line in lines))
    dataset = {"kind": "jsonl", "path": "d.jsonl", "expected": {output: "want"}}
    result = only({"model": model, "dataset": dataset, **sections})
    assert result.accuracy["match"] == 100, result.warnings
    return result


def opened(model):
    """Returns the loaded plugin's description, and a function that runs a batch."""
    place = loadstone.Placement(model.resources().devices[0], 1, 1)
    model.load()
    return model.describe(), model.instance(place)
