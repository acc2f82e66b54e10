"""Fits a data set's arrays to a model's signature, and the model's outputs to the data set."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from loadstone.sdk.errors import InputError, suggest
from loadstone.sdk.options import Options
from loadstone.sdk.protocol import READY_MADE
from loadstone.sdk.signature import Arrays, Signature

# Names that mean the same array, and so bind unasked.
_SYNONYMS = [
    ("input_ids", "input_word_ids"),
    ("attention_mask", "input_mask"),
    ("token_type_ids", "segment_ids", "input_type_ids"),
    ("classes", "label", "output_label"),
    ("start_logits", "output_start_logits"),
    ("end_logits", "output_end_logits"),
]


class Bind(Options):
    inputs: dict[str, str] = Field(default_factory=dict)
    """For each model input that needs it, the data set's name for the same array."""
    outputs: dict[str, str] = Field(default_factory=dict)
    """For each output that the data set reads, the model's name for it."""


class Binding:
    """Renames, casts and reshapes a data set's arrays for a model, and renames the model's outputs back."""

    def __init__(self, bind: Bind, signature: Signature, offered: Collection[str], read: Collection[str]) -> None:
        """`offered` names the data set's arrays, and `read` the outputs that it looks for."""
        if READY_MADE in offered:
            # A ready-made request is sent as it is, whatever the model takes.
            signature = Signature()
        self._signature = signature
        self._tensors = signature.all_inputs
        self._sources = _input_sources(bind.inputs, signature, offered)
        self.output_names = _output_names(bind.outputs, signature, read)
        self.unused = [name for name in offered if name not in self._sources.values()]

    def renamed(self) -> str:
        """Returns a sentence on the inputs that the data set calls otherwise, if any."""
        pairs = [f"'{source}' is fed as '{name}'" for name, source in self._sources.items() if source != name]
        return f" The data set's {' and '.join(pairs)}." if pairs else ""

    def inputs(self, sample: Arrays) -> Arrays:
        bound = {}
        for name, source in self._sources.items():
            if source not in sample:
                raise InputError(f"it has the arrays {list(sample)}, without '{source}'.")
            tensor = self._tensors.get(name)
            array = np.asarray(sample[source])
            if tensor and not array.size and array.ndim <= len(tensor.shape) and -1 in tensor.shape:
                # An empty list does not show its inner axes.
                array = array.reshape(1, *(max(size, 0) for size in tensor.shape))
            elif tensor and array.ndim == 1 and tensor.shape[-1:] == (1,) and tensor.fits((1,) * len(tensor.shape)):
                # A table's column holds bare values, where scikit-learn's exports take [N, 1].
                array = array.reshape(-1, *(1,) * len(tensor.shape))
            elif tensor and array.ndim == len(tensor.shape) + 2 and len(array) == 1:
                # The data already had an item axis before the data set gave it one.
                array = array[0]
            elif tensor and not self._signature.batched and array.ndim == len(tensor.shape):
                # The item axis doubles as the model's own first one, as in a fixed [1, 3, 224, 224].
                array = array[None]
            bound[name] = cast(name, array, tensor.dtype) if tensor else array
        self._signature.check(bound)
        return bound

    def outputs(self, outputs: Arrays) -> Arrays:
        return {self.output_names.get(name, name): array for name, array in outputs.items()}


def _same_or_synonym(name: str, among: Collection[str]) -> str | None:
    synonyms = next((group for group in _SYNONYMS if name in group), ())
    return next((other for other in (name, *synonyms) if other in among), None)


def _input_sources(asked: Mapping[str, str], signature: Signature, offered: Collection[str]) -> dict[str, str]:
    """Maps each of the model's inputs to the data set's array that feeds it."""
    taken = signature.all_inputs
    for name, source in asked.items():
        if taken and name not in taken:
            raise InputError(f"bind.inputs: the model has no input '{name}'. {suggest(name, taken)}")
        if source not in offered:
            raise InputError(f"bind.inputs.{name}: the data set has no array '{source}'. {suggest(source, offered)}")
    if not taken:
        return {name: name for name in offered if name not in asked.values()} | dict(asked)
    sources = {name: found for name in taken if (found := asked.get(name) or _same_or_synonym(name, offered))}
    needed = signature.inputs or taken
    if not sources and len(needed) == len(offered) == 1:
        return dict(zip(needed, offered, strict=True))
    for name in signature.inputs if sources else needed:
        if name not in sources:
            raise InputError(
                f"the model needs the input '{name}', but the data set gives {list(offered)}. "
                f"Say which to use with bind.inputs: {{{name}: NAME}}."
            )
    return sources


def _output_names(asked: Mapping[str, str], signature: Signature, read: Collection[str]) -> dict[str, str]:
    """Maps the model's name for each output to the data set's, where they differ."""
    given = signature.outputs
    for name, source in asked.items():
        if read and name not in read:
            raise InputError(f"bind.outputs: the data set reads no output '{name}'. {suggest(name, read)}")
        if given and source not in given:
            raise InputError(f"bind.outputs.{name}: the model has no output '{source}'. {suggest(source, given)}")
    names = {source: name for name, source in asked.items()}
    main = [name for name in given if name not in signature.spare_outputs]
    for name in read:
        if name in asked or len(given) <= 1:
            continue
        found = _same_or_synonym(name, given) or (main[0] if len(main) == len(read) == 1 else None)
        if found is None:
            raise InputError(
                f"the data set reads the output '{name}', but the model gives {list(given)}. "
                f"Say which to use with bind.outputs: {{{name}: NAME}}."
            )
        names[found] = name
    return {source: name for source, name in names.items() if source != name}


def cast(name: str, array: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Converts numbers to another type, and raises InputError if that would change a value."""
    if dtype == "bytes" or array.dtype == dtype or array.dtype.kind not in "biuf":
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    # Rounding to a narrower float is ordinary preprocessing; any other change is not.
    kept = np.isinf(converted) == np.isinf(array) if converted.dtype.kind == "f" else converted == array
    if not kept.all():
        raise InputError(f"'{name}' holds {array[~kept][0]}, which {dtype} cannot hold.")
    return converted
