import numpy as np
import pytest

from loadstone import InputError, Signature, Tensor
from loadstone.sdk.binding import Bind, Binding

IDS = Tensor(shape=[-1], dtype="int8")
SIGNATURE = Signature(inputs={"input_ids": IDS, "attention_mask": IDS}, outputs={"a": IDS, "b": IDS})
SAMPLE = {"input_ids": np.array([[5, 6]]), "input_mask": np.array([[1, 0]]), "segment_ids": np.array([[0, 1]])}


def bind(sample=SAMPLE, read=(), **section):
    binding = Binding(Bind(**section), SIGNATURE, list(sample), read)
    return binding, binding.inputs(sample)


def test_usual_names_bind_unasked_and_spare_inputs_are_dropped():
    _, inputs = bind()
    assert {name: (array.tolist(), array.dtype) for name, array in inputs.items()} == {
        "input_ids": ([[5, 6]], np.int8),
        "attention_mask": ([[1, 0]], np.int8),
    }


def test_bind_beats_the_usual_names_and_outputs_go_the_other_way():
    binding, inputs = bind(read=["y"], inputs={"attention_mask": "segment_ids"}, outputs={"y": "b"})
    assert inputs["attention_mask"].tolist() == [[0, 1]]
    assert binding.outputs({"a": 1, "b": 2}) == {"a": 1, "y": 2}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"sample": {"input_ids": np.ones((1, 2))}}, "needs the input 'attention_mask'"),
        ({"sample": SAMPLE | {"input_ids": np.array([[5, 300]])}}, "holds 300, which int8 cannot hold"),
        ({"sample": SAMPLE | {"input_ids": np.array([[5, 0.5]])}}, "holds 0.5"),
        ({"sample": SAMPLE | {"input_ids": np.array([5, 6])}}, r"has shape \[2\], but the model takes \[-1, -1\]"),
        ({"sample": SAMPLE | {"input_ids": np.ones((3, 2))}}, "the same number in each input"),
        ({"inputs": {"input_id": "input_ids"}}, "Did you mean 'input_ids'"),
        ({"read": ["y"]}, "bind.outputs"),
    ],
)
def test_a_mismatch_is_named(arguments, expected):
    with pytest.raises(InputError, match=expected):
        bind(**arguments)
