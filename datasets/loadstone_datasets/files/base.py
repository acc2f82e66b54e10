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

    @abstractmethod
    def read(self, needed: Collection[str]) -> Table:
        """Keys that hold no numbers are left out, unless they are `needed`."""

    @abstractmethod
    def place(self, row: int) -> str: ...

    def default_type(self, name: str, model: Description) -> str | None:
        """The type for an input that `inputs` leaves open. None keeps the file's."""
        return None

    def open(self, model: Description) -> None:
        options = self.options
        named = [options.labels or "label", *options.expected.values(), *options.inputs]
        self._table = self.read({*named, *model.signature.inputs})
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
        if self._labels:
            self.metrics, self.outputs = classification.METRICS, (classification.OUTPUT,)
            self._ranker = classification.Ranker(self.warn)
            self._classes = [self._typed(self._labels, row, "int64").ravel().tolist() for row in self._rows]
            for index, labels in enumerate(self._classes):
                if len(labels) not in (
                    1,
                    *(len(self._table[name][self._rows[index]][..., None]) for name in self._types),
                ):
                    raise InputError(
                        f"{self.locate(index)}: '{self._labels}' holds {len(labels)} values. Give each item one class "
                        "number, not a one-hot row, or score against dataset.expected."
                    )
        elif options.expected:
            self.metrics, self.outputs = ("match",), tuple(options.expected)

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
        if self._labels:
            try:
                if (items := len(next(iter(outputs.values())))) != len(self._classes[index]):
                    raise InputError(
                        f"it has {len(self._classes[index])} labels for {items} item(s), and needs a class "
                        f"number for each"
                    )
                return self._ranker.reply(outputs)
            except InputError as error:
                raise InputError(f"{self.locate(index)}: {error}") from error
        if not self.outputs:
            return super().reply(index, outputs)
        return b"".join([classification.pick_output(outputs, name).astype("<f8").tobytes() for name in self.outputs])

    def score(self, replies: Iterator[tuple[int, bytes]], folder: Path) -> dict[str, float]:
        if self._labels:
            ranks, labels = [], []
            for index, reply in replies:
                labels += self._classes[index]
                ranks += classification.read_ranks(reply, len(self._classes[index]))
            return classification.score_ranks(ranks, labels, self.warn)
        if self.outputs:
            return self._score_matches(replies)
        self.warn(f"Nothing was scored. Name one of {list(self._table)} in dataset.labels or dataset.expected.")
        return {}

    def fingerprint(self) -> str:
        return fingerprint(self.options.path, self.options.model_dump(mode="json", exclude={"path"}))

    def _score_matches(self, replies: Iterator[tuple[int, bytes]]) -> dict[str, float]:
        faults = {index: fault for index, reply in replies if (fault := self._mismatch(index, reply))}
        if faults:
            first = min(faults)
            self.warn(
                f"{len(faults):,} answers were not as expected. The first, {self.locate(first)}, {faults[first]}."
            )
        return {"match": 100 * (len(self) - len(faults)) / len(self)}

    def _mismatch(self, index: int, reply: bytes) -> str | None:
        keys, tolerance = self.options.expected.values(), self.options.tolerance
        expected = np.concatenate([np.ravel(self._table[key][self._rows[index]]) for key in keys])
        actual = np.frombuffer(reply, "<f8")
        if actual.size != expected.size:
            return f"has {actual.size} values, not {expected.size}"
        if expected.dtype.kind != "f" and (actual == np.rint(actual)).all():
            # Whole numbers are ids or counts, and a near one is simply wrong.
            tolerance = 0
        wrong = ~np.isclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
        return f"has {actual[wrong][0]:g} in place of {expected[wrong][0]:g}" if wrong.any() else None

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
