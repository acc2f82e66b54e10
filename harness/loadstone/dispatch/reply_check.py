"""Checks a node's outputs. A 200 alone proves nothing: broken servers send it with empty tensors."""

from typing import Any

from numpy.typing import NDArray

from loadstone.dispatch.encoder import Encoded
from loadstone.sdk.errors import InputError
from loadstone.sdk.protocol import READY_MADE
from loadstone.sdk.signature import Arrays, Signature, Tensor


class ReplyCheck:
    """Holds replies to the signature.

    With `fixed_shapes`, outputs that it leaves out must keep their first shapes. With `any_sizes`, those may instead
    have any size, and be empty.
    """

    def __init__(self, signature: Signature, *, fixed_shapes: bool, any_sizes: bool = False) -> None:
        self._signature = signature
        self._fixed_shapes = fixed_shapes and not any_sizes
        self._any_sizes = any_sizes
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
            sized = all(array.size or self._may_be_empty(name) for name, array in outputs.items())
            if not sized or not any(map(_has_value, outputs.values())):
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
            if not shape or shape[0] != items or not (array.size or self._may_be_empty(name)):
                remedy = ". If its first axis does not count items, set nodes.batch_axis: none" if array.size else ""
                raise InputError(
                    f"output '{name}' has shape {list(shape)}, but needs values for {items} item(s){remedy}"
                )
            tensor = declared.get(name)
            if tensor is not None and not (_fits(tensor, shape[1:]) and array.dtype == tensor.numpy_dtype):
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

    def _may_be_empty(self, name: str) -> bool:
        """Says whether the output has an open axis, as a detector's has for what it finds."""
        tensor = self._signature.outputs.get(name)
        return -1 in tensor.shape if tensor else self._any_sizes

    def _compare_with_first(self, sample: Arrays, shapes: dict[str, tuple[int, ...]]) -> None:
        request = {name: array.shape for name, array in sample.items()}
        if self._first_shapes is None:
            self._first_shapes, self._first_request = shapes, request
        elif shapes.keys() != self._first_shapes.keys() or (self._fixed_shapes and request == self._first_request):
            raise InputError(
                f"the outputs have the shapes {shapes}, but a like request was answered with {self._first_shapes}"
            )


def _fits(tensor: Tensor, shape: tuple[int, ...]) -> bool:
    # MLServer writes every [N] as [N, 1], and takes the two for one.
    return tensor.fits(shape) or (shape[-1:] == (1,) and tensor.fits(shape[:-1]))


def _has_value(array: NDArray[Any]) -> bool:
    """Says whether it is anything but a run of blank strings. Some may be blank, as padding is."""
    return not array.dtype.hasobject or not array.size or any(text.strip() for text in array.flat)


def _refuse_empty_text(outputs: Arrays, items: int) -> None:
    for item in range(items):
        if not any(_has_value(array[item : item + 1]) for array in outputs.values()):
            raise InputError(f"the reply has only empty strings for an item; its outputs are {list(outputs)}")
