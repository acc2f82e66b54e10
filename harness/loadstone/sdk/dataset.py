"""Defines the base class of a data set plugin, which LoadGen calls a QSL."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

from loadstone.sdk import options as schema
from loadstone.sdk.download import Download
from loadstone.sdk.metric import Metric
from loadstone.sdk.model import Description
from loadstone.sdk.signature import Arrays


class Dataset(ABC):
    """Supplies samples and scores replies. Override `__len__` and `sample`; everything else is optional."""

    Options: ClassVar[type[schema.Options]] = schema.Options
    # The MLPerf benchmark that `rules` assumes for this data.
    benchmark: ClassVar[str | None] = None
    # What `loadstone data` fetches.
    download: ClassVar[Download | None] = None
    # Whether the file at `options.path` is read into memory whole. One that cannot fit is then refused unread.
    reads_whole: bool = False
    # The keys that `score` returns, which `accuracy` may put floors under. A bare name has no known direction.
    metrics: tuple[Metric | str, ...] = ()
    # The outputs that `reply` reads by name. A model with a single output is passed on whatever it calls it.
    outputs: tuple[str, ...] = ()
    # Under the `http` protocol, whether `reply` gets those outputs from the reply's JSON, or its bytes as `body`.
    json_outputs: bool = False
    # Whether the inputs are made up, which conclusions then say.
    generated: bool = False
    # The most samples to hold in memory at once. None holds all.
    resident: int | None = None
    # For sound, each sample's length, from which results give the seconds of audio a second.
    audio_seconds: Sequence[float] = ()

    def __init__(self, options: Any) -> None:
        self.options = options

    def open(self, model: Description) -> None:  # noqa: B027
        """Read and check the files. Raise InputError for anything wrong with them."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def sample(self, index: int) -> Arrays:
        """Return one sample, preprocessed, with a leading axis that counts its items. This is never timed."""

    def load(self, indices: Sequence[int]) -> Iterable[Arrays]:
        """Override to prepare many samples at once."""
        return map(self.sample, indices)

    def locate(self, index: int) -> str:
        """Say where a sample comes from, such as a file and line, for error messages."""
        return f"sample {index}"

    def warn(self, text: str) -> None:
        """Put a warning on every later result or, from `score`, on the result being scored."""
        logging.getLogger("loadstone").warning("%s", text)

    def reply(self, index: int, outputs: Arrays) -> bytes:
        """Return the bytes that LoadGen gets for these outputs. This is timed. Raising marks the reply as bad."""
        reply = b""
        for array in outputs.values():
            reply += b"".join(array.flat) if array.dtype.hasobject else array.tobytes()
        return reply

    def score(self, replies: Iterator[tuple[int, bytes]], folder: Path) -> dict[str, float]:
        """Return percentages from the accuracy log, which gives each index once. Extra files may go in `folder`.

        A score that averages over the samples is best given as a `Mean`, in the order of their indices.
        If the replies cannot be scored, say why with `warn` and return no metrics. Never return 0 for that.
        """
        return {}

    def fingerprint(self) -> str | None:
        """Return a digest of the data, so that results on different data are told apart."""
        return None
