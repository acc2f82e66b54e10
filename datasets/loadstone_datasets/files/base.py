"""Decides which keys of a data file are inputs and what their types are, and scores against the other keys."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from loadstone import Arrays, Count, Dataset, Description, InputError, InputFile, Options, Tensor, cast, fingerprint
from loadstone_datasets import classification
from loadstone_datasets.files.expected import MATCH, Matcher
from loadstone_datasets.files.labels import Labels
from loadstone_datasets.spread import spread

# For each key, an array for each sample.
Columns: TypeAlias = Mapping[str, Sequence[NDArray[Any]] | NDArray[Any]]

Inputs: TypeAlias = Mapping[str, Tensor | None]

_USUAL_LABELS = ("label", "labels")


def may_take_text(taken: Inputs, keys: Collection[str]) -> bool:
    """Says whether text under another name could be an input: the model lists none, or one for text that has no key."""
    return not taken or any(tensor and tensor.dtype == "bytes" and name not in keys for name, tensor in taken.items())


class FileOptions(Options):
    path: InputFile
    """The data file."""
    limit: Count | None = None
    """Use this many samples, spread evenly over the file."""
    inputs: dict[str, Tensor] = Field(default_factory=dict)
    """A `dtype`, and perhaps one item's `shape`, for inputs that the model's signature leaves open."""
    batched: bool = False
    """Each sample's arrays already have a first axis that counts items, as a whole request's do."""
    labels: str | None = None
    """The key that holds class labels, scored as `top1` and `top5`. Without it, `label` or `labels` if present."""
    class_output: classification.ClassOutput = "auto"
    """Whether a classifier gives `scores`, one for each class, or ranked class `ids`. `auto` goes by the values."""
    expected: dict[str, str] = Field(default_factory=dict)
    """For each output, the key that holds its expected values. `match` is the share of samples that agree."""
    tolerance: float = Field(1e-4, ge=0)
    """How far an output may be from its expected value: this much, plus this share of the value."""

    @model_validator(mode="after")
    def _labels_or_expected(self) -> Self:
        if self.labels and self.expected:
            raise ValueError("has both `labels` and `expected`. Keep one.")
        return self


class FileDataset(Dataset):
    """Serves the samples of a file that holds an array for each key and sample. A subclass reads the format."""

    Options = FileOptions
    options: FileOptions
    json_outputs = True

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
        taken = model.signature.all_inputs
        named = [*self._possible_scoring_keys(), *options.inputs]
        self._columns = self.read({*named, *taken}, taken=taken)
        label_key = self._label_key(model)
        scoring_keys = [label_key] if label_key else list(options.expected.values())
        for key in [*scoring_keys, *options.inputs]:
            if key not in self._columns:
                raise InputError(f"`dataset` names the key '{key}', but {options.path} has {list(self._columns)}.")
        self._types = {
            name: self._declared(name, "dtype") or self.default_type(name, model)
            for name in self._columns
            if name not in scoring_keys
        }
        if not self._types:
            raise InputError(
                f"{options.path} has no inputs besides {scoring_keys}. Add a key for each of the model's inputs."
            )
        self._rows = spread(range(len(next(iter(self._columns.values())))), options.limit, "samples", self.warn)
        self._scorer: Labels | Matcher | None = None
        if label_key:
            self.metrics, self.outputs = classification.METRICS, (classification.OUTPUT,)
            self._scorer = self._read_labels(label_key)
        elif options.expected:
            self.metrics, self.outputs = (MATCH,), tuple(options.expected)
            expected = {
                name: [self._typed(key, row, None) for row in self._rows] for name, key in options.expected.items()
            }
            self._scorer = Matcher(expected, options.tolerance, self.locate, self.warn)

    def __len__(self) -> int:
        return len(self._rows)

    def sample(self, index: int) -> Arrays:
        sample = {}
        for name, dtype in self._types.items():
            array, shape = self._typed(name, self._rows[index], dtype), self._declared(name, "shape")
            # With a declared shape, one more axis can only count items.
            has_item_axis = self.options.batched or (shape is not None and array.ndim == len(shape) + 1)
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

    def reply(self, index: int, outputs: Arrays) -> bytes:
        try:
            return self._scorer.reply(index, outputs) if self._scorer else super().reply(index, outputs)
        except InputError as error:
            raise InputError(f"{self.locate(index)}: {error}") from error

    def score(self, replies: Iterator[tuple[int, bytes]], folder: Path) -> dict[str, float]:
        if self._scorer:
            return self._scorer.score(replies)
        self.warn(f"Nothing was scored. Name one of {list(self._columns)} in dataset.labels or dataset.expected.")
        return {}

    def fingerprint(self) -> str:
        # How replies are read is no part of the data.
        options = self.options.model_dump(mode="json", exclude={"path", "class_output"})
        return fingerprint(self.options.path, options)

    def _possible_scoring_keys(self) -> Collection[str]:
        if self.options.labels:
            return [self.options.labels]
        return self.options.expected.values() or _USUAL_LABELS

    def _label_key(self, model: Description) -> str | None:
        if self.options.labels:
            return self.options.labels
        if self.options.expected:
            return None
        return next((key for key in _USUAL_LABELS if key in self._columns and key not in model.signature.inputs), None)

    def _read_labels(self, key: str) -> Labels:
        dtype = None if np.asarray(self._columns[key][0]).dtype.hasobject else "int64"
        labels = Labels([self._typed(key, row, dtype) for row in self._rows], self.options.class_output, self.warn)
        for row, classes in zip(self._rows, labels.classes, strict=True):
            # Any input's first axis may count the items. The added axis gives a lone value the length 1.
            item_counts = [len(self._columns[name][row][..., None]) for name in self._types]
            if len(classes) not in (1, *item_counts):
                raise InputError(
                    f"{self.place(row)}: '{key}' holds {len(classes)} values. Give each item one class "
                    "number, not a one-hot row, or score against dataset.expected."
                )
        return labels

    def _declared(self, name: str, field: str) -> Any:
        """Returns an input's `shape` or `dtype` if `dataset.inputs` gives it, and otherwise None."""
        tensor = self.options.inputs.get(name)
        return getattr(tensor, field) if tensor and field in tensor.model_fields_set else None

    def _typed(self, name: str, row: int, dtype: str | None) -> NDArray[Any]:
        array = np.asarray(self._columns[name][row])
        try:
            if array.dtype.hasobject and dtype not in (None, "bytes"):
                raise InputError(f"'{name}' is text, which {dtype} cannot hold.")
            return cast(name, array, dtype) if dtype else array
        except InputError as error:
            raise InputError(f"{self.place(row)}: {error} Correct the value, or its type in dataset.inputs.") from error
