"""Checks a node's outputs. A 200 alone proves nothing: broken servers send it with empty tensors."""

from typing import Any

from numpy.typing import NDArray

from loadstone.dispatch.encoder import Encoded
from loadstone.sdk.errors import InputError
from loadstone.sdk.protocol import READY_MADE
from loadstone.sdk.signature import Arrays, Signature


class ReplyCheck:
    """Holds replies to the signature. With `fixed_shapes`, outputs that it leaves out must keep their first shapes."""

    def __init__(self, signature: Signature, *, fixed_shapes: bool) -> None:
        self._signature = signature
        self._fixed_shapes = fixed_shapes
        self._first_shapes: dict[str, tuple[int, ...]] | None = None
        self._first_request: object = None
        # The item count, and each output's name, shape and type, of the last reply that passed.
        self._passed_layout: list[object] = []
        self._order: list[str] = []

    def __call__(self, sample: Arrays, outputs: Arrays) -> None:
        """Raises InputError for a bad reply. Puts a good one's outputs in the order of the first."""
        if len(outputs) > 1 and list(outputs) != self._order:
            self._put_in_order(outputs)
        if READY_MADE in sample:
            # Its items are unknown, and so is the signature that it names.
            if not all(array.size for array in outputs.values()) or not any(map(_has_value, outputs.values())):
                raise InputError(f"the reply has no values; its outputs are {list(outputs)}")
            return
        items = sample.size if type(sample) is Encoded else max(map(len, sample.values()))
        layout: list[object] = [items]
        only_text = True
        for name, array in outputs.items():
            layout += name, array.shape, array.dtype
            only_text = only_text and array.dtype.hasobject
        if layout != self._passed_layout:
            self._check(sample, items, outputs, layout)
        if only_text:
            _refuse_empty_text(outputs, items)

    def _put_in_order(self, outputs: Arrays) -> None:
        """Reorders the outputs, since a server may list them in any order and equal ones must log equal bytes."""
        if outputs.keys() != set(self._order):
            self._order = list(outputs)
        elif isinstance(outputs, dict):
            for name in self._order:
                outputs[name] = outputs.pop(name)

    def _check(self, sample: Arrays, items: int, outputs: Arrays, layout: list[object]) -> None:
        declared = self._signature.outputs
        shapes = {}
        for name, array in outputs.items():
            shape = shapes[name] = array.shape
            if not array.size or not shape or shape[0] != items:
                raise InputError(f"output '{name}' has shape {list(shape)}, but needs values for {items} item(s)")
            tensor = declared.get(name)
            if tensor is not None and not (tensor.fits(shape[1:]) and array.dtype == tensor.numpy_dtype):
                raise InputError(
                    f"output '{name}' is {array.dtype} {list(shape)}, "
                    f"but should be {tensor.dtype} {[items, *tensor.shape]}"
                )
        if not shapes or not shapes.keys() >= declared.keys():
            raise InputError(f"the reply has the outputs {list(shapes)}, but should have {list(declared) or 'some'}")
        if declared or shapes == self._first_shapes:
            self._passed_layout = layout
        else:
            self._compare_with_first(sample, shapes)

    def _compare_with_first(self, sample: Arrays, shapes: dict[str, tuple[int, ...]]) -> None:
        request = {name: array.shape for name, array in sample.items()}
        if self._first_shapes is None:
            self._first_shapes, self._first_request = shapes, request
        elif shapes.keys() != self._first_shapes.keys() or (self._fixed_shapes and request == self._first_request):
            raise InputError(
                f"the outputs have the shapes {shapes}, but a like request was answered with {self._first_shapes}"
            )


def _has_value(array: NDArray[Any]) -> bool:
    """Says whether it holds numbers, or a string that is not blank. Some may be blank, as padding is."""
    return not array.dtype.hasobject or any(text.strip() for text in array.flat)


def _refuse_empty_text(outputs: Arrays, items: int) -> None:
    for item in range(items):
        if not any(_has_value(array[item : item + 1]) for array in outputs.values()):
            raise InputError(f"the reply has only empty strings for an item; its outputs are {list(outputs)}")
