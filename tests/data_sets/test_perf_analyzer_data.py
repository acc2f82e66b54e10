import base64
import json

import numpy as np
import pytest

from loadstone import Description, InputError
from loadstone_datasets.files.jsonl import JsonLines
from support.tables import saved, scores, taking

GRID = taking(x=([2, 3], "int16"))


def opened(document, signature=GRID, indent=2, **options):
    dataset = JsonLines(JsonLines.Options(path=saved(json.dumps(document, indent=indent), "d.json"), **options))
    dataset.open(Description(name="m", signature=signature))
    return dataset


def in_base64(content):
    return {"b64": base64.b64encode(content).decode()}


RAW = in_base64(np.arange(6, dtype="<i2").tobytes())


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("value", "signature"),
    [
        ([0, 1, 2, 3, 4, 5], GRID),
        ([0, 1, 2, 3, 4, 5], taking(x=([-1, 3], "int16"))),
        ({"content": [0, 1, 2, 3, 4, 5], "shape": [2, 3]}, taking(x=([-1, -1], "int16"))),
        (RAW, GRID),
        ({"content": RAW, "shape": [2, 3]}, GRID),
    ],
)
def test_each_form_of_a_step_is_one_item(value, signature, indent):
    dataset = opened({"data": [{"x": value}]}, signature, indent, batched=True)
    assert dataset.sample(0)["x"].tolist() == [[[0, 1, 2], [3, 4, 5]]]


def test_strings_and_sequences(caplog):
    steps = [{"s": ["a", "bc"]}, {"s": in_base64(b"\1\0\0\0a\2\0\0\0bc")}]
    dataset = opened({"data": [steps]}, taking(s=([2], "bytes")))
    assert [dataset.sample(index)["s"].tolist() for index in range(2)] == [[[b"a", b"bc"]]] * 2
    assert "holds sequences" in caplog.text


def test_validation_data_is_what_is_expected():
    dataset = opened({"data": [{"x": [1] * 6}, {"x": [2] * 6}], "validation_data": [{"y": [6]}, {"y": [12]}]})
    assert list(dataset.sample(0)) == ["x"]
    assert scores(dataset, [np.array([[6]]), np.array([[13]])]) == {"match": 50}


@pytest.mark.parametrize(
    ("document", "fault"),
    [
        ({"data": [{"x": [1] * 6}, {"x": [1] * 5}]}, r"d\.json, step 2: 'x' has 5 values.*\[2, 3\]"),
        ({"data": [{"x": [1] * 6}, {"z": [1]}]}, r"step 2: the names are \['z'\]"),
        ({"data": [{"z": RAW}]}, "raw bytes of an unknown type"),
        ({"data": [{"x": [1] * 6}], "validation_data": [{"y": 1}] * 2}, "1 steps of data and 2 of validation_data"),
        ({"instances": [1]}, "is one JSON object.*requests"),
    ],
)
def test_a_faulty_step_is_named(document, fault):
    with pytest.raises(InputError, match=fault):
        opened(document)


def test_json_lines_may_have_a_key_named_data():
    assert opened({"data": [1, 2]}, taking(data=[2]), indent=None).sample(0)["data"].tolist() == [[1, 2]]
