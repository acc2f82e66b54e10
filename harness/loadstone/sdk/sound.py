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
# Silence compresses to almost nothing, so a small file may hold more than either of these.
_MOST_HOURS, _MOST_VALUES = 24, 1 << 28
# What libsndfile says of a file that was written as a stream.
_UNKNOWN_LENGTH = 2**63 - 1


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
                _check_length(frames, file.samplerate)
            if not frames:
                raise InputError("the sound is empty")
            return float(frames / file.samplerate)

    def waveform(self, rate: int, *, most_seconds: float | None = None) -> NDArray[np.float32]:
        """Returns one channel at this rate, from -1 to 1."""
        import soxr

        with self._opened() as file:
            frames = min(file.frames, round(most_seconds * file.samplerate)) if most_seconds else file.frames
            if frames == _UNKNOWN_LENGTH:
                raise InputError("the sound was written as a stream, and does not state its length")
            if frames * max(file.channels, rate / file.samplerate) > _MOST_VALUES:
                raise InputError("the sound is over 1 GiB once it is decoded")
            mono: NDArray[np.float32] = file.read(frames, dtype="float32", always_2d=True).mean(axis=1)
            return mono if file.samplerate == rate else np.asarray(soxr.resample(mono, file.samplerate, rate))

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import soundfile

        try:
            with soundfile.SoundFile(io.BytesIO(self.encoded)) as file:
                if file.frames != _UNKNOWN_LENGTH:
                    _check_length(file.frames, file.samplerate)
                yield file
        except soundfile.LibsndfileError as error:
            raise InputError(f"the sound cannot be decoded ({error.error_string.rstrip('.')})") from error


def _check_length(frames: int, rate: int) -> None:
    if frames > _MOST_HOURS * 3600 * rate:
        raise InputError(f"the sound lasts over {_MOST_HOURS} hours")
