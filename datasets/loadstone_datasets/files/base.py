"""What the file data sets share: which keys are inputs, their types, and scoring against the other keys."""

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
Table: TypeAlias = Mapping[str, Sequence[NDArray[Any]] | NDArray[Any]]

_USUAL_LABELS = ("label", "labels")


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
    def _one_kind_of_truth(self) -> Self:
        if self.labels and self.expected:
            raise ValueError("has both `labels` and `expected`. Keep one.")
        return self


class FileDataset(Dataset):
    Options = FileOptions
    options: FileOptions
    json_outputs = True

    @abstractmethod
    def read(self, needed: Collection[str], *, any_input: bool) -> Table:
        """Text that is not `needed` may be left out. `any_input` says that no signature lists the inputs."""

    @abstractmethod
    def place(self, row: int) -> str: ...

    def default_type(self, name: str, model: Description) -> str | None:
        """The type for an input that `inputs` leaves open. None keeps the file's."""
        return None

    def open(self, model: Description) -> None:
        options = self.options
        truth_keys = [options.labels] if options.labels else options.expected.values() or _USUAL_LABELS
        named = [*truth_keys, *options.inputs]
        self._table = self.read({*named, *model.signature.inputs}, any_input=not model.signature.inputs)
        usual = (key for key in _USUAL_LABELS if key in self._table and key not in model.signature.inputs)
        self._labels = options.labels or (None if options.expected else next(usual, None))
        truths = [self._labels] if self._labels else list(options.expected.values())
        for key in [*truths, *options.inputs]:
            if key not in self._table:
                raise InputError(f"`dataset` names the key '{key}', but {options.path} has {list(self._table)}.")
        self._types = {
            name: self._declared(name, "dtype") or self.default_type(name, model)
            for name in self._table
            if name not in truths
        }
        if not self._types:
            raise InputError(
                f"{options.path} has no inputs besides {truths}. Add a key for each of the model's inputs."
            )
        self._rows = spread(range(len(next(iter(self._table.values())))), options.limit, "samples", self.warn)
        self._truth: Labels | Matcher | None = None
        if self._labels:
            self.metrics, self.outputs = classification.METRICS, (classification.OUTPUT,)
            dtype = None if np.asarray(self._table[self._labels][0]).dtype.hasobject else "int64"
            classes = [self._typed(self._labels, row, dtype) for row in self._rows]
            self._truth = Labels(classes, options.class_output, self.warn)
            for index, labels in enumerate(self._truth.classes):
                if len(labels) not in (
                    1,
                    *(len(self._table[name][self._rows[index]][..., None]) for name in self._types),
                ):
                    raise InputError(
                        f"{self.locate(index)}: '{self._labels}' holds {len(labels)} values. Give each item one class "
                        "number, not a one-hot row, or score against dataset.expected."
                    )
        elif options.expected:
            self.metrics, self.outputs = (MATCH,), tuple(options.expected)
            expected = {
                name: [self._typed(key, row, None) for row in self._rows] for name, key in options.expected.items()
            }
            self._truth = Matcher(expected, options.tolerance, self.locate, self.warn)

    def __len__(self) -> int:
        return len(self._rows)

    def sample(self, index: int) -> Arrays:
        sample = {}
        for name, dtype in self._types.items():
            array, shape = self._typed(name, self._rows[index], dtype), self._declared(name, "shape")
            # With a declared shape, one more axis can only count items.
            sample[name] = array = (
                array if self.options.batched or (shape is not None and array.ndim == len(shape) + 1) else array[None]
            )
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
            return self._truth.reply(index, outputs) if self._truth else super().reply(index, outputs)
        except InputError as error:
            raise InputError(f"{self.locate(index)}: {error}") from error

    def score(self, replies: Iterator[tuple[int, bytes]], folder: Path) -> dict[str, float]:
        if self._truth:
            return self._truth.score(replies)
        self.warn(f"Nothing was scored. Name one of {list(self._table)} in dataset.labels or dataset.expected.")
        return {}

    def fingerprint(self) -> str:
        # How replies are read is no part of the data.
        options = self.options.model_dump(mode="json", exclude={"path", "class_output"})
        return fingerprint(self.options.path, options)

    def _declared(self, name: str, field: str) -> Any:
        tensor = self.options.inputs.get(name)
        return getattr(tensor, field) if tensor and field in tensor.model_fields_set else None

    def _typed(self, name: str, row: int, dtype: str | None) -> NDArray[Any]:
        array = np.asarray(self._table[name][row])
        try:
            if array.dtype.hasobject and dtype not in (None, "bytes"):
                raise InputError(f"'{name}' is text, which {dtype} cannot hold.")
            return cast(name, array, dtype) if dtype else array
        except InputError as error:
            raise InputError(f"{self.place(row)}: {error} Correct the value, or its type in dataset.inputs.") from error
