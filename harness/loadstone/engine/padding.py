"""Pads samples of different lengths into one batch, and cuts the padding from their outputs."""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from loadstone.engine.instance import Predict
from loadstone.sdk.binding import cast
from loadstone.sdk.errors import InputError, explain, suggest
from loadstone.sdk.signature import Arrays, Signature, type_name

# One item's shape, for each input.
Shapes: TypeAlias = Mapping[str, tuple[int, ...]]

_SAMPLES_TO_CHECK = 4
# An output that is only a choice, such as a class id, shows a change only now and then.
_CHOICES_TO_CHECK = 64
# With no longer sample at hand, the check adds this many positions.
_TRIAL_PADDING = 8
# As a share of an output's largest value: room for another kernel's rounding, in types of at least 32 bits.
_TOLERANCE = 1e-3


class _Follows(NamedTuple):
    """Ties an output's axis to the input's axis that it grows with. Both count an item's axes."""

    output: str
    output_axis: int
    input: str
    input_axis: int


class Padding:
    def __init__(self, values: float | Mapping[str, float], mask: str | None, signature: Signature) -> None:
        self._values, self._mask, self._inputs = values, mask, signature.all_inputs
        self._follows: list[_Follows] = []
        self.checks_only_choices = False
        named = {"pad": list(values) if isinstance(values, Mapping) else [], "pad_mask": [mask] if mask else []}
        for key, names in named.items():
            for name in names:
                if self._inputs and name not in self._inputs:
                    raise InputError(f"engine.{key}: the model has no input '{name}'. {suggest(name, self._inputs)}")

    def offered(self, signature: Signature) -> Signature:
        """Return the signature with the mask optional, since it is made here if the data has none."""
        if self._mask not in signature.inputs:
            return signature
        inputs = {name: tensor for name, tensor in signature.inputs.items() if name != self._mask}
        optional = {**signature.optional, self._mask: signature.inputs[self._mask]}
        return signature.model_copy(update={"inputs": inputs, "optional": optional})

    def with_mask(self, sample: Arrays) -> Arrays:
        if self._mask is None or self._mask in sample:
            return sample
        tensor = self._inputs.get(self._mask)
        padded = [array for name, array in sample.items() if self._value(name) is not None]
        sequence = max(padded or sample.values(), key=np.size)
        shape = sequence.shape[: 1 + len(tensor.shape) if tensor else 2]
        return {**sample, self._mask: np.ones(shape, tensor.dtype if tensor else "int64")}

    def length(self, sample: Arrays) -> int:
        return max(math.prod(array.shape[1:]) for array in sample.values())

    def common_shapes(self, samples: Sequence[Arrays]) -> Shapes | None:
        """Return the shapes that hold every sample, or None if they differ in more than the padded inputs' lengths."""
        if any(sample.keys() != samples[0].keys() for sample in samples):
            return None
        shapes = {}
        for name in samples[0]:
            own = {sample[name].shape[1:] for sample in samples}
            kinds = {(sample[name].ndim, sample[name].dtype) for sample in samples}
            if len(kinds) > 1 or (len(own) > 1 and self._value(name) is None):
                return None
            shapes[name] = tuple(map(max, zip(*own, strict=True)))
        return shapes

    def merge(self, samples: Sequence[Arrays], shapes: Shapes) -> dict[str, NDArray[Any]]:
        batch = {}
        for name, shape in shapes.items():
            arrays = [sample[name] for sample in samples]
            filler = b"" if arrays[0].dtype.hasobject else self._value(name) or 0
            batch[name] = np.full((sum(map(len, arrays)), *shape), filler, arrays[0].dtype)
            start = 0
            for array in arrays:
                batch[name][slice(start, start + len(array)), *map(slice, array.shape[1:])] = array
                start += len(array)
        return batch

    def trim(self, outputs: Arrays, sample: Arrays, shapes: Shapes) -> Arrays:
        """Cut a sample's outputs to the positions that were its own."""
        trimmed = dict(outputs)
        for output, output_axis, name, input_axis in self._follows:
            array = trimmed[output]
            added = shapes[name][input_axis] - sample[name].shape[1 + input_axis]
            length = max(0, array.shape[1 + output_axis] - added)
            trimmed[output] = array[*[slice(None)] * (1 + output_axis), :length]
        return trimmed

    def try_out(self, predict: Predict, samples: Sequence[Arrays]) -> None:
        """Learn which output axes grow with the padding, and refuse a padding that changes the outputs."""
        if not samples:
            raise InputError("engine.pad cannot be checked, since no input can be generated. Set model.inputs.")
        items = [{name: array[:1] for name, array in sample.items()} for sample in samples]
        shapes = self._shapes_to_try(items)
        for name in shapes:
            try:
                cast(name, np.array([self._value(name) or 0]), type_name(items[0][name]))
            except InputError as error:
                raise InputError(f"engine.pad: {error} Choose another value.") from error
        outputs = predict(deepcopy(items[0]))
        self.checks_only_choices = not any(array.dtype.kind == "f" for array in outputs.values())
        count = _CHOICES_TO_CHECK if self.checks_only_choices else _SAMPLES_TO_CHECK
        # The shortest get the most padding. The rest are spread out, since a file may be sorted by class.
        for item in [*sorted(items, key=self.length)[:2], *items[:: math.ceil(len(items) / count)]]:
            # Copied, since a model may change its inputs and reuse its outputs.
            alone = deepcopy(predict(deepcopy(item)))
            try:
                padded = predict(self.merge([item], shapes))
            except Exception as error:
                raise _changed(f"the model fails on a padded sample ({explain(error)})") from error
            self._learn(predict, item, shapes, alone, padded)
            for name, array in self.trim(padded, item, shapes).items():
                if not _agree(array, alone[name]):
                    raise _changed(f"the output '{name}' changes when a sample is padded")

    def _value(self, name: str) -> float | None:
        if isinstance(self._values, Mapping):
            return self._values.get(name, 0 if name == self._mask else None)
        return 0 if name == self._mask else self._values

    def _shapes_to_try(self, items: Sequence[Arrays]) -> Shapes:
        shapes = self.common_shapes(items)
        if shapes is None:
            layouts = [{name: list(array.shape[1:]) for name, array in item.items()} for item in items]
            other = next((layout for layout in layouts if layout != layouts[0]), layouts[0])
            raise InputError(
                f"engine.pad cannot join samples of the shapes {layouts[0]} and {other}. "
                "Give a value for each input whose length varies."
            )
        if any(array.shape[1:] != shapes[name] for item in items for name, array in item.items()):
            return shapes
        longer = dict(shapes)
        for name, shape in shapes.items():
            if self._value(name) is not None:
                tensor = self._inputs.get(name)
                # With no signature, an item's first axis is the likely length.
                is_open = [size == -1 for size in tensor.shape] if tensor else [axis == 0 for axis in range(len(shape))]
                longer[name] = tuple(
                    size + _TRIAL_PADDING if grows else size for size, grows in zip(shape, is_open, strict=True)
                )
        return longer

    def _learn(self, predict: Predict, item: Arrays, shapes: Shapes, alone: Arrays, padded: Arrays) -> None:
        known = {(follows.output, follows.output_axis) for follows in self._follows}
        for output, array in padded.items():
            for axis, (own, whole) in enumerate(zip(alone[output].shape[1:], array.shape[1:], strict=False)):
                if own == whole or (output, axis) in known:
                    continue
                grown_as_much = [
                    _Follows(output, axis, name, input_axis)
                    for name, shape in shapes.items()
                    for input_axis, length in enumerate(shape)
                    if length - item[name].shape[1 + input_axis] == whole - own
                ]
                # Several inputs may have grown by as much. One that is seen to lead beats one that is only tied.
                leads = {each: self._leads(predict, item, each, own) for each in grown_as_much}
                possible = [each for each in leads if leads[each]] or [each for each in leads if leads[each] is None]
                if not possible:
                    raise InputError(
                        f"engine.pad: the output '{output}' does not grow one for one with the padding, so a sample's "
                        "own part cannot be cut from it. Remove engine.pad, or pad the data itself to a few lengths."
                    )
                self._follows.append(possible[0])

    def _leads(self, predict: Predict, item: Arrays, follows: _Follows, length_alone: int) -> bool | None:
        """Pad just this input, and say whether the output's axis grows. None if the model refuses that."""
        shapes = {name: array.shape[1:] for name, array in item.items()}
        longer = list(shapes[follows.input])
        longer[follows.input_axis] += 1
        try:
            outputs = predict(self.merge([item], {**shapes, follows.input: tuple(longer)}))
        except Exception:
            # Its length is tied to another input's, as a mask's is, so it cannot grow alone.
            return None
        return bool(outputs[follows.output].shape[1 + follows.output_axis] != length_alone)


def _agree(ours: NDArray[Any], theirs: NDArray[Any]) -> bool:
    if ours.shape != theirs.shape or ours.dtype.kind != "f":
        return np.array_equal(ours, theirs)
    tolerance = max(_TOLERANCE, 16 * float(np.finfo(ours.dtype).eps))
    scale = float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
    return np.allclose(ours, theirs, rtol=0, atol=tolerance * scale, equal_nan=True)


def _changed(what: str) -> InputError:
    return InputError(
        f"engine.pad: {what}, so an answer would depend on its batch mates. Check the value, name the model's "
        "mask input in engine.pad_mask, or remove engine.pad to run each length apart."
    )
