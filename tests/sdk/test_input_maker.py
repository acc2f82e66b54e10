"""Generated inputs make a model do a whole sample's work, and each guess is stated."""

import numpy as np
import pytest

from loadstone import Description, InputError, InputMaker, Signature, Tensor


def maker(inputs, given=None, **fields):
    """`inputs` gives each input's type and axes, where an open axis is its name."""
    tensors = {
        name: Tensor(shape=tuple(-1 if isinstance(axis, str) else axis for axis in axes), dtype=dtype)
        for name, (dtype, *axes) in inputs.items()
    }
    names = {name: tuple(axis if isinstance(axis, str) else "" for axis in axes) for name, (_, *axes) in inputs.items()}
    description = Description(name="m", signature=Signature(inputs=tensors), axis_names=names, **fields)
    return InputMaker(description, {name: InputMaker.Input(**options) for name, options in (given or {}).items()})


@pytest.mark.parametrize(
    ("axis", "length"),
    [
        ("past + new", 74),
        ("2*new - 1", 19),
        ("floor(new/4)", 2),
        ("new", 10),
        ("num_channels", 3),
        ("height", 224),
        ("batch size", 1),
        ("new - past", 64),
        ("new // 0", 64),
        ("__import__('os')", 64),
        ("", 64),
    ],
)
def test_an_axis_follows_its_name_and_the_shapes_that_the_user_sets(axis, length):
    inputs = {"x": ("float32", axis), "a": ("float32", "past"), "b": ("float32", "new")}
    assert maker(inputs, {"b": {"shape": [10]}}).tensors["x"].shape == (length,)


@pytest.mark.parametrize(
    ("name", "tensor", "lowest", "highest"),
    [
        ("attention_mask", ("int64", 99), 1, 1),
        ("src_key_padding_mask", ("bool", 99), 0, 0),
        ("speech_lengths", ("int32",), 50, 50),
        ("lengths", ("int64",), 900, 900),
        ("imageLength:0", ("int64", 1), 900, 900),
        ("position_ids", ("int64", 7), 0, 6),
        ("speed", ("float32", 1), 1, 1),
        ("sr", ("int64",), 16000, 16000),
        ("words", ("int64", 999), 0, 11),
        ("input_ids", ("int64", 99), 0, 1),
        ("pixels", ("uint8", 99, 99), 0, 255),
    ],
)
def test_values_follow_the_name_and_the_guess_names_its_key(name, tensor, lowest, highest):
    inputs = {"speech": ("float32", 80, "time"), "image": ("float32", 900, 9), name: tensor}
    made = maker(inputs, {"speech": {"shape": [80, 50]}}, vocabularies={"words": 12})
    values = made.sample(0, 0)[name]
    assert (values.min(), values.max(), values.dtype) == (lowest, highest, tensor[0])
    assert f"dataset.inputs.{name}.values=" in made.assumptions[-1]


def test_a_tables_column_is_not_taken_for_a_length():
    assert not maker({"petal_length": ("float32", 1), "petal_width": ("float32", 1)}).assumptions


def test_given_values_win_and_impossible_ones_are_refused():
    inputs = {"mask": ("int8", 999), "x": ("float32", 999)}
    sample = maker(inputs, {"mask": {"values": 3}, "x": {"values": [-2, -1]}}).sample(0, 0)
    assert np.unique(sample["mask"]).tolist() == [3] and -2 <= sample["x"].min() < -1.9 < -1.1 < sample["x"].max() <= -1
    with pytest.raises(InputError, match=r"dataset\.inputs\.mask\.values.*300"):
        maker(inputs, {"mask": {"values": [0, 300]}})
