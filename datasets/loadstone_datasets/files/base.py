"""Decides which keys of a file of arrays are inputs and what their types are, and which keys to score against."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from loadstone import Arrays, Description, InputError, Tensor, cast
from loadstone_datasets.files.labels import Classes, classes_of
from loadstone_datasets.files.scored import USUAL_LABELS, ScoredFile, ScoredOptions
from loadstone_datasets.spread import spread

# For each key, an array for each sample.
Columns: TypeAlias = Mapping[str, Sequence[NDArray[Any]] | NDArray[Any]]

Inputs: TypeAlias = Mapping[str, Tensor | None]


def may_take_text(taken: Inputs, keys: Collection[str]) -> bool:
    """Says whether text under another name could be an input: the model lists none, or one for text that has no key."""
    return not taken or any(tensor and tensor.dtype == "bytes" and name not in keys for name, tensor in taken.items())


class FileOptions(ScoredOptions):
    batched: bool = False
    """Each sample's arrays already have a first axis that counts items, as a whole request's do."""


class FileDataset(ScoredFile):
    """Serves the samples of a file that holds an array for each key and sample. A subclass reads the format."""

    Options = FileOptions
    options: FileOptions

    @abstractmethod
    def read(self, needed: Collection[str], *, taken: Inputs) -> Columns:
        """Reads the file, perhaps without text that is not `needed` and that none of the model's inputs can take."""

    @abstractmethod
    def place(self, row: int) -> str:
        """Says where a row is in the file, for error messages."""

    def default_type(self, name: str, model: Description) -> str | None:
        """Returns the type for an input that `inputs` leaves open. None keeps the file's."""
        return None

    def open(self, model: Description) -> None:
        options = self.options
        # `read` changes these two for a format that settles them.
        self._expected_keys, self._has_item_axis = options.expected, options.batched
        self._model = model
        taken = model.signature.all_inputs
        named = [*self._possible_scoring_keys(), *options.inputs]
        self._columns = self.read({*named, *taken}, taken=taken)
        self.keys = list(self._columns)
        label_key = self._label_key(model)
        scoring_keys = [label_key] if label_key else list(self._expected_keys.values())
        for key in [*scoring_keys, *options.inputs]:
            if key not in self._columns:
                raise InputError(f"`dataset` names the key '{key}', but {options.path} has {list(self._columns)}.")
        self._types = {
            name: options.declared_type(name) or self.default_type(name, model)
            for name in self._columns
            if name not in scoring_keys
        }
        if not self._types:
            raise InputError(
                f"{options.path} has no inputs besides {scoring_keys}. Add a key for each of the model's inputs."
            )
        self._rows = spread(range(len(next(iter(self._columns.values())))), options.limit, "samples", self.warn)
        if label_key:
            self.score_labels(self._read_classes(label_key), model)
        elif self._expected_keys:
            self.score_outputs(
                {name: [self._typed(key, row, None) for row in self._rows] for name, key in self._expected_keys.items()}
            )

    def __len__(self) -> int:
        return len(self._rows)

    def sample(self, index: int) -> Arrays:
        sample = {}
        for name, dtype in self._types.items():
            array, shape = self._typed(name, self._rows[index], dtype), self.options.declared_shape(name)
            # With a declared shape, one more axis can only count items.
            has_item_axis = self._has_item_axis or (shape is not None and array.ndim == len(shape) + 1)
            if not has_item_axis:
                array = array[None]
            sample[name] = array
            if shape is not None and not self.options.inputs[name].fits(array.shape[1:]):
                raise InputError(
                    f"{self.locate(index)}: '{name}' has the shape {list(array.shape[1:])}, but dataset.inputs "
                    f"says {list(shape)}. Correct one of them."
                )
        return sample

    def locate(self, index: int) -> str:
        return self.place(self._rows[index])

    def _possible_scoring_keys(self) -> Collection[str]:
        if self.options.labels:
            return [self.options.labels]
        return self._expected_keys.values() or USUAL_LABELS

    def _label_key(self, model: Description) -> str | None:
        if self.options.labels:
            return self.options.labels
        if self._expected_keys:
            return None
        return next((key for key in USUAL_LABELS if key in self._columns and key not in model.signature.inputs), None)

    def _read_classes(self, key: str) -> Classes:
        dtype = None if np.asarray(self._columns[key][0]).dtype.hasobject else "int64"
        classes = classes_of([self._typed(key, row, dtype) for row in self._rows])
        for row, ids in zip(self._rows, classes.ids, strict=True):
            # Any input's first axis may count the items. The added axis gives a lone value the length 1.
            item_counts = [len(self._columns[name][row][..., None]) for name in self._types]
            if len(ids) not in (1, *item_counts):
                raise InputError(
                    f"{self.place(row)}: '{key}' holds {len(ids)} values. Give each item one class "
                    "number, not a one-hot row, or score against dataset.expected."
                )
        return classes

    def _typed(self, name: str, row: int, dtype: str | None) -> NDArray[Any]:
        array = np.asarray(self._columns[name][row])
        try:
            if array.dtype.hasobject and dtype not in (None, "bytes"):
                raise InputError(f"'{name}' is text, which {dtype} cannot hold.")
            return cast(name, array, dtype) if dtype else array
        except InputError as error:
            raise InputError(f"{self.place(row)}: {error} Correct the value, or its type in dataset.inputs.") from error
