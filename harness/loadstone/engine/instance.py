"""Makes any model, blocking or asynchronous, batched or not, into one function from batch to outputs."""

from collections.abc import Callable, Iterable, Mapping
from queue import SimpleQueue
from typing import TypeAlias

import numpy as np

from loadstone.sdk.errors import RunError
from loadstone.sdk.model import Model, Placement
from loadstone.sdk.signature import Arrays, Signature

Predict: TypeAlias = Callable[[Arrays], Arrays]


def overrides(model: Model, method: str) -> bool:
    return getattr(type(model), method) is not getattr(Model, method)


def open_instance(model: Model, signature: Signature, placement: Placement) -> Predict:
    predict = model.instance(placement) or (
        _waiting_for_callback(model) if overrides(model, "submit") else model.predict
    )
    return predict if signature.batched else _without_batch_axis(predict)


def checked_outputs(outputs: object, items: int, needed: Iterable[str]) -> Arrays:
    if not (type(outputs) is dict or isinstance(outputs, Mapping)) or not outputs:
        raise RunError(f"the model returned {outputs!r:.60}, but must return a dict of named arrays")
    for name in needed:
        if name not in outputs:
            raise RunError(f"the model returned the outputs {list(outputs)}, without '{name}'")
    arrays = {}
    for name, output in outputs.items():
        array = arrays[name] = np.asarray(output)
        if array.dtype.hasobject and not all(type(value) is bytes for value in array.flat):
            raise RunError(f"the model's output '{name}' holds Python objects, but must hold numbers or bytes")
        if array.ndim == 0 or len(array) != items:
            raise RunError(
                f"the model's output '{name}' has shape {list(array.shape)} for a batch of {items}, "
                "but needs one row for each item"
            )
    return arrays


def _waiting_for_callback(model: Model) -> Predict:
    # The instance's thread waits for the callback and reports the answer itself: LoadGen
    # keeps a logger for every thread that calls it, and an SDK may use a new one each time.
    def predict(batch: Arrays) -> Arrays:
        outcomes: SimpleQueue[Arrays | BaseException] = SimpleQueue()
        model.submit(batch, outcomes.put)
        outcome = outcomes.get()
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    return predict


def _without_batch_axis(predict: Predict) -> Predict:
    def one_item(batch: Arrays) -> Arrays:
        outputs = predict({name: array[0, ...] for name, array in batch.items()})
        return {name: np.asarray(array)[None] for name, array in outputs.items()}

    return one_item
