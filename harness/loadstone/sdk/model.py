"""What a model plugin (a SUT) implements."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from loadstone.sdk import options as schema
from loadstone.sdk.image_recipe import ImageRecipe
from loadstone.sdk.signature import Arrays, Signature
from loadstone.sdk.wordpiece import WordPiece


class Table(NamedTuple):
    """An embedding table, and how many of its ids an item holds."""

    rows: int
    lookups: int = 1


class Description(BaseModel, frozen=True):
    """All that a data set may know about a model."""

    name: str
    signature: Signature = Field(default_factory=Signature)
    tokenizer: WordPiece | None = None
    image: ImageRecipe | None = None
    # A classifier's names for its class ids.
    labels: dict[int, str] = Field(default_factory=dict, repr=False)
    # The fingerprint of each file that it was calibrated or trained on, so that a data set can tell if it holds any.
    calibration: list[str] = Field(default_factory=list, repr=False)
    # For each input of ids, the tables that its last axis runs through.
    tables: dict[str, list[Table]] = Field(default_factory=dict, repr=False)
    # False for seeded weights, whose answers say nothing of quality.
    trained: bool = True
    # Warnings for every result of this model.
    caveats: list[str] = Field(default_factory=list)


@dataclass(frozen=True)
class Resources:
    """Where a model runs and how it likes its work. The engine's `auto` settings come from here."""

    devices: tuple[str, ...] = ("cpu",)
    # Instances may run at once and keep cores busy, so `auto` shares the cores among them.
    parallel: bool = False
    # The most efficient batch, in items. None runs each sample whole and alone.
    best_batch: int | None = None
    # No batch may hold more items than this.
    batch_limit: int | None = None
    # The bytes of host memory that `load` needs, and how to need fewer.
    memory: int = 0
    memory_remedy: str = "Choose a smaller model"
    # Instances for each GPU. With two, one's `feed` overlaps the other's compute.
    per_gpu: int = 1
    # What the model's own `auto` options became.
    resolved: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Placement:
    """One instance's share of the machine."""

    device: str
    threads: int
    instances: int


class Model:
    """Override `predict`, or `submit` for an asynchronous SDK. Everything else is optional."""

    Options: ClassVar[type[schema.Options]] = schema.Options

    def __init__(self, options: Any) -> None:
        self.options = options

    def describe(self) -> Description:
        """Say what the model takes and gives, without loading weights or a framework."""
        return Description(name=type(self).__name__)

    def resources(self) -> Resources:
        """Check that the model can run here, and raise InputError if not. Called before `load`."""
        return Resources()

    def load(self) -> None:
        """Load the weights, which all instances share."""

    def fingerprint(self) -> str | None:
        """A digest of the loaded weights, so that results from different ones are told apart."""
        return None

    def instance(self, placement: Placement) -> Callable[[Arrays], Arrays] | None:
        """Called on each instance's own thread. Return a function to use there in place of `predict`."""
        return None

    def check(self, sample: Arrays) -> None:
        """Raise InputError if a sample that fits the signature still cannot be run. Never timed locally."""

    def example(self) -> Arrays:
        """A valid sample to warm a node up with. By default, ones in the signature's shapes."""
        inputs = self.describe().signature.inputs
        typed = {
            name: np.ones_like(tensor.filled_in().zeros())
            for name, tensor in inputs.items()
            if tensor and tensor.dtype != "bytes"
        }
        return typed if len(typed) == len(inputs) else {}

    def length(self, sample: Arrays) -> int:
        """Override to have a query's samples sorted by this, so that similar ones share a batch."""
        return 0

    def feed(self, batch: Arrays) -> Any:
        """Override to copy a batch to the instance's device, timed apart. `predict` gets what this returns."""
        return batch

    def reference(self) -> tuple[Callable[[Arrays], Arrays], float] | None:
        """A plain fp32 pass over one sample, and how far an answer may be from it. It scores `agreement`."""
        return None

    def predict(self, batch: Arrays) -> Arrays:
        """Return named arrays with one row for each item of the batch. The batch is yours to change."""
        raise TypeError(f"{type(self).__name__} must define predict(batch) or submit(batch, done)")

    def submit(self, batch: Arrays, done: Callable[[Arrays | BaseException], None]) -> None:
        """Start a batch, then call `done` from any thread with the outputs or an exception."""
        done(self.predict(batch))
