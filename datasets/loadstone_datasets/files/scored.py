"""Defines what the data files that bring their own labels or expected outputs share: options, replies and scores."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol, Self

from pydantic import Field, model_validator

from loadstone import (
    Arrays,
    Count,
    Dataset,
    Description,
    InputError,
    InputFile,
    Metric,
    Options,
    Signature,
    Tensor,
    fingerprint,
)
from loadstone_datasets import classification
from loadstone_datasets.files.expected import MATCH, Expected, Matcher
from loadstone_datasets.files.labels import Classes, Labels

USUAL_LABELS = ("label", "labels")


class Scorer(Protocol):
    """Makes the replies for one kind of answer, and scores them."""

    @property
    def metrics(self) -> tuple[Metric | str, ...]: ...

    @property
    def outputs(self) -> tuple[str, ...]: ...

    def reply(self, index: int, outputs: Arrays) -> bytes: ...

    def score(self, replies: Iterator[tuple[int, bytes]]) -> dict[str, float]: ...


class ScoredOptions(Options):
    path: InputFile
    """The data file."""
    limit: Count | None = None
    """Use this many samples, spread evenly over the file."""
    inputs: dict[str, Tensor] = Field(default_factory=dict)
    """A `dtype`, and perhaps one item's `shape`, for inputs that the model's signature leaves open."""
    labels: str | None = None
    """The key that holds the classes, or a table's right answers for its task. Without it, `label` or a usual name."""
    classes: list[str] = Field(default_factory=list)
    """The classes' names in the order of their numbers, whether those are the model's answers or the labels."""
    class_output: classification.ClassOutput = "auto"
    """What a classifier gives: `scores`, ranked `ids`, or class 1's `probability` or `logit`. `auto` goes by values."""
    expected: dict[str, str] = Field(default_factory=dict)
    """For each output, the key that holds its expected values. `match` is the share of samples that agree."""
    tolerance: float = Field(1e-4, ge=0)
    """How far an output may be from its expected value: this much, plus this share of the value."""

    @model_validator(mode="after")
    def _labels_or_expected(self) -> Self:
        if self.labels and self.expected:
            raise ValueError("has both `labels` and `expected`. Keep one.")
        return self

    def tensor(self, name: str, signature: Signature) -> Tensor | None:
        """Returns the model's input of this name, with anything that `inputs` declares for it."""
        own, declared = signature.all_inputs.get(name), self.inputs.get(name)
        if own is None:
            return declared
        return Tensor(**own.model_dump() | (declared.model_dump(exclude_unset=True) if declared else {}))

    def declared_type(self, name: str) -> str | None:
        tensor = self.inputs.get(name)
        return tensor.dtype if tensor and "dtype" in tensor.model_fields_set else None

    def declared_shape(self, name: str) -> tuple[int, ...] | None:
        tensor = self.inputs.get(name)
        return tensor.shape if tensor and "shape" in tensor.model_fields_set else None


class ScoredFile(Dataset):
    """Scores replies, once a subclass's `open` has said against what."""

    options: ScoredOptions
    json_outputs = True
    # All that the file holds, by name.
    keys: Sequence[str] = ()
    _scorer: Labels | Matcher | Scorer | None = None

    def score_labels(self, classes: Classes, model: Description) -> None:
        self.metrics, self.outputs = classification.METRICS, (classification.OUTPUT,)
        order = dict(enumerate(self.options.classes))
        self._scorer = Labels(
            classes, order, model.labels, self.options.class_output, self.warn, has_no_offset=bool(model.task)
        )

    def score_outputs(self, expected: Expected) -> None:
        self.metrics, self.outputs = (MATCH,), tuple(expected)
        self._scorer = Matcher(expected, self.options.tolerance, self.locate, self.warn)

    def score_with(self, scorer: Scorer) -> None:
        self.metrics, self.outputs, self._scorer = scorer.metrics, scorer.outputs, scorer

    def reply(self, index: int, outputs: Arrays) -> bytes:
        try:
            return self._scorer.reply(index, outputs) if self._scorer else super().reply(index, outputs)
        except InputError as error:
            raise InputError(f"{self.locate(index)}: {error}") from error

    def score(self, replies: Iterator[tuple[int, bytes]], folder: Path) -> dict[str, float]:
        if self._scorer:
            return self._scorer.score(replies)
        self.warn(f"Nothing was scored. Name one of {listed(self.keys)} in dataset.labels or dataset.expected.")
        return {}

    def fingerprint(self) -> str:
        # How replies are read is no part of the data.
        options = self.options.model_dump(mode="json", exclude={"path", "class_output", "classes"})
        return fingerprint(self.options.path, options)


def listed(names: Sequence[str]) -> str:
    """Writes names as a list, with the middle of a long one left out."""
    if len(names) <= 16:
        return str(list(names))
    return f"[{', '.join(map(repr, names[:8]))}, ..., {', '.join(map(repr, names[-4:]))}]"
