"""Defines all that a task tells a runtime, and what it gets back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeAlias

from loadstone import Arrays, Checkpoint, InputError, Placement, fingerprint
from loadstone_suts.runtimes.buckets import Buckets

# Runs one batch.
Forward: TypeAlias = Callable[[Arrays], Arrays]
# Is called on each instance's own thread, and returns the function that runs that instance's batches.
StartInstance: TypeAlias = Callable[[Placement], Forward]


@dataclass(frozen=True)
class Head:
    """Names the trained last layers that a task needs a checkpoint to have."""

    # What a message calls it, such as "classifier".
    name: str
    # The class in transformers that loads it.
    auto_class: str
    # How the names of the architectures that have it end.
    architectures: tuple[str, ...]
    # A checkpoint that has it.
    suggestion: str
    # Whether its output has a row for each token.
    by_token: bool = False
    # Parts of the names of weights that it can do without.
    unused: tuple[str, ...] = ()
    # Gives further options for transformers' `from_pretrained`.
    loading: Callable[[Checkpoint], Mapping[str, object]] | None = None


@dataclass(frozen=True)
class Settings:
    """Holds how the user asked for a network to be run."""

    precision: str = "fp32"
    devices: tuple[str, ...] = ("cpu",)
    compile: bool = False
    provider: str | None = None
    cuda_graphs: bool = False
    pixel_bytes: bool = False


@dataclass(frozen=True)
class Decoding:
    """Says how an encoder-decoder generates. All are token ids, but for `most_tokens`."""

    prompt: tuple[int, ...]
    end: int
    most_tokens: int
    never: tuple[int, ...]
    never_first: tuple[int, ...]


class PixelScaling(NamedTuple):
    """Holds each channel's numbers for (pixel - mean) / scale."""

    mean: tuple[float, ...]
    scale: tuple[float, ...]


class Probes(NamedTuple):
    """Holds two made-up batches. Their shapes differ, which catches sizes that an export froze into its graph."""

    # Its last item has no padding, and is what int8 measures and checks if there is no calibration data.
    to_export: Arrays
    to_check: Arrays
    # Unpadded items of other lengths. An export is checked on these too, and int8 on these alone.
    alone: Sequence[Arrays] = ()


@dataclass(frozen=True)
class Calibration:
    """Holds the files that static int8 takes its scales from."""

    files: Sequence[Path]
    # What a message calls them, such as "images".
    noun: str
    # Makes one batch from some of the files.
    read: Callable[[Sequence[Path]], Arrays]
    # The settings and libraries that `read` depends on, for the cache's key.
    settings: object
    libraries: tuple[str, ...]


@dataclass(frozen=True)
class Network:
    """Describes a checkpoint's network without loading it."""

    # Starts the names of its folders in the cache, so no two tasks may share one.
    cache_name: str
    checkpoint: Checkpoint
    head: Head
    # The fields of transformers' result to return, as float32.
    outputs: tuple[str, ...]
    # Names for the axes whose length may vary, in every input.
    free_axes: Mapping[int, str]
    probes: Callable[[], Probes]
    # Takes a precision, the fp32 outputs and a converted model's. Says how they disagree, or returns None.
    disagreement: Callable[[str, Arrays, Arrays], str | None]
    # Whatever else an export depends on, such as a fixed input shape, for the cache's key.
    export_settings: tuple[object, ...] = ()
    # The inputs whose axes are items, channels, rows and columns.
    image_inputs: tuple[str, ...] = ()
    # With it, PyTorch also takes those inputs as bytes, with the channels last, and normalises them on the device.
    pixel_scaling: PixelScaling | None = None
    # With it, PyTorch can run as CUDA graphs.
    buckets: Buckets | None = None
    # Without it, int8 is dynamic: it takes its scales from each batch.
    calibration: Calibration | None = None
    # With it, the rest describes only the encoder, and an instance returns the decoder's `tokens`.
    decoding: Decoding | None = None

    @cached_property
    def digest(self) -> str:
        return fingerprint(self.checkpoint.weights(), self.checkpoint.json("config.json"))

    def require_agreement(self, runtime: str, precision: str, expected: Arrays, actual: Arrays) -> None:
        """Raises InputError unless a converted model's outputs pass the task's check against fp32."""
        if problem := self.disagreement(precision, expected, actual):
            remedy = "Set model.runtime: torch." if precision == "fp32" else "Set model.precision: fp32."
            raise InputError(
                f"{self.checkpoint.name} on {runtime} in {precision} does not agree with the original: "
                f"{problem}. {remedy}"
            )
