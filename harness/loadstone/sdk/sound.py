"""Decodes sound files, with the libraries of the `audio` extra."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone.sdk.errors import InputError

_BLOCK_FRAMES = 1 << 16


@dataclass(frozen=True)
class Sound:
    """Holds the bytes of a file in any format that libsndfile reads. Each method raises InputError for a bad one."""

    encoded: bytes

    def identify(self) -> None:
        """Reads only the header."""
        with self._opened():
            pass

    def seconds(self) -> float:
        """Decodes the whole file, and keeps none of it."""
        frames = 0
        with self._opened() as file:
            while len(block := file.read(_BLOCK_FRAMES, dtype="float32")):
                if not np.isfinite(block).all():
                    raise InputError("the sound holds values that are not numbers")
                frames += len(block)
            if not frames:
                raise InputError("the sound is empty")
            return float(frames / file.samplerate)

    def waveform(self, rate: int, *, most_seconds: float | None = None) -> NDArray[np.float32]:
        """Returns one channel at this rate, from -1 to 1."""
        import soxr

        with self._opened() as file:
            frames = round(most_seconds * file.samplerate) if most_seconds else -1
            mono: NDArray[np.float32] = file.read(frames, dtype="float32", always_2d=True).mean(axis=1)
            return mono if file.samplerate == rate else np.asarray(soxr.resample(mono, file.samplerate, rate))

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import soundfile

        try:
            with soundfile.SoundFile(io.BytesIO(self.encoded)) as file:
                yield file
        except soundfile.LibsndfileError as error:
            raise InputError(f"the sound cannot be decoded ({error.error_string.rstrip('.')})") from error
