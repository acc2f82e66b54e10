"""Defines what a model plugin (a SUT) implements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from loadstone.sdk import options as schema
from loadstone.sdk.errors import InputError
from loadstone.sdk.image_recipe import ImageRecipe
from loadstone.sdk.signature import Arrays, Signature
from loadstone.sdk.wordpiece import WordPiece, with_special_tokens

if TYPE_CHECKING:
    from tokenizers import Tokenizer


class Table(NamedTuple):
    """Gives an embedding table's size, and how many of its ids an item holds."""

    rows: int
    lookups: int = 1


class Description(BaseModel, frozen=True):
    """Holds all that a data set may know about a model."""

    name: str
    signature: Signature = Field(default_factory=Signature)
    # Only for a BERT vocabulary. Every release reads this field as one, so other tokenizers go in `tokenizer_json`.
    tokenizer: WordPiece | None = None
    image: ImageRecipe | None = None
    # A classifier's names for its class ids.
    labels: dict[int, str] = Field(default_factory=dict, repr=False)
    # The fingerprint of each file that it was calibrated or trained on, so that a data set can tell if it holds any.
    calibration: list[str] = Field(default_factory=list, repr=False)
    # For each input of ids, the tables that its last axis runs through.
    tables: dict[str, list[Table]] = Field(default_factory=dict, repr=False)
    # False for seeded weights, whose outputs say nothing of quality.
    trained: bool = True
    # Warnings for every result of this model.
    caveats: list[str] = Field(default_factory=list)
    # True for a server that takes images and sound as their files, though its signature shows no input of strings.
    takes_files: bool = Field(default=False, exclude=True)
    # The text of the model's tokenizer.json, of any kind.
    tokenizer_json: str | None = Field(default=None, repr=False)
    # The built-in kind whose inputs and outputs it has, such as `embedder`, which says how they are made and scored.
    task: str | None = None
    # It cuts a text after this many tokens, or a sound after this many seconds.
    longest: int | None = None
    # The rest guides generated inputs. For each input, a name or formula for each of an item's axes, or "".
    axis_names: dict[str, tuple[str, ...]] = Field(default_factory=dict, repr=False)
    # The shortest and longest that a named axis may be.
    axis_ranges: dict[str, tuple[int, int]] = Field(default_factory=dict, repr=False)
    # For each input of ids, how many there are.
    vocabularies: dict[str, int] = Field(default_factory=dict, repr=False)

    def load_tokenizer(self) -> "Tokenizer":
        """Returns the `tokenizers` library's tokenizer for `tokenizer_json` or, without that, for `tokenizer`."""
        from tokenizers import Tokenizer

        if self.tokenizer_json is not None:
            try:
                return Tokenizer.from_str(self.tokenizer_json)
            except Exception as error:
                raise InputError(
                    f"the tokenizer.json of {self.name} cannot be loaded ({error}). Save its tokenizer again."
                ) from error
        if self.tokenizer is None:
            raise InputError(f"the model {self.name} brings no tokenizer. Choose one that has a tokenizer.json.")
        return with_special_tokens(self.tokenizer)


@dataclass(frozen=True)
class Resources:
    """Says where a model runs and which batches suit it. The engine's `auto` settings come from here."""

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
    # The model never writes to a batch, so a lone sample need not be copied for it. It is then read-only.
    reads_only: bool = False


@dataclass(frozen=True)
class Placement:
    """Gives one instance its share of the machine."""

    device: str
    threads: int
    instances: int


class Model:
    """Runs batches. Override `predict`, or `submit` for an asynchronous SDK. Everything else is optional."""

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
        """Return a digest of the loaded weights, so that results from different ones are told apart."""
        return None

    def try_out(self, samples: Sequence[Arrays]) -> None:
        """Check the model's own guesses on a few samples, after `load`. `describe` and `resources` are asked again."""

    def instance(self, placement: Placement) -> Callable[[Arrays], Arrays] | None:
        """Return a function for one instance to use in place of `predict`. Called on that instance's own thread."""
        return None

    def check(self, sample: Arrays) -> None:
        """Raise InputError if a sample that fits the signature still cannot be run. Never timed locally."""

    def example(self) -> Arrays:
        """Return a valid sample to warm a node up with. By default, ones in the signature's shapes."""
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

    def reference(self) -> tuple[Callable[[Arrays], Arrays], float | None] | None:
        """Return a plain fp32 pass over one sample, and how far an output may be from it. It scores `agreement`.

        With None for that distance, the score is the mean cosine between the outputs and the plain ones.
        """
        return None

    def predict(self, batch: Arrays) -> Arrays:
        """Return named arrays with one row for each item of the batch. The batch is yours to change."""
        raise TypeError(f"{type(self).__name__} must define predict(batch) or submit(batch, done)")

    def submit(self, batch: Arrays, done: Callable[[Arrays | BaseException], None]) -> None:
        """Start a batch, then call `done` from any thread with the outputs or an exception."""
        done(self.predict(batch))
