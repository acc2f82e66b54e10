"""Generates text, sound and images of the sizes that each task usually gets."""

import io
import wave
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from loadstone_datasets.prompts.common_words import COMMON_WORDS

_RATE = 16_000
# COCO's commonest widths and heights.
_IMAGE_SIZES = ((640, 480), (640, 427), (480, 640), (500, 375))


class Lifelike(NamedTuple):
    # For each input, what makes its bytes.
    makers: dict[str, Callable[[np.random.Generator], bytes]]
    # For the warning that goes with every result.
    description: str
    resident: int | None = None


def _words(median: int) -> Callable[[np.random.Generator], bytes]:
    def make(generator: np.random.Generator) -> bytes:
        count = int(np.clip(generator.lognormal(np.log(median), 0.45), 3, 5 * median))
        words = [COMMON_WORDS[number] for number in generator.integers(len(COMMON_WORDS), size=count)]
        return f"{' '.join(words).capitalize()}.".encode()

    return make


def sound_seconds(generator: np.random.Generator) -> float:
    """This is a sound's first draw, so its length can be had without making it."""
    return round(generator.uniform(2, 12), 2)


def _sound(generator: np.random.Generator) -> bytes:
    """Makes a voice's pitch and overtones, which swell about as often as syllables do."""
    seconds = np.arange(round(sound_seconds(generator) * _RATE)) / _RATE
    phase = 2 * np.pi * generator.uniform(100, 220) * (seconds + 0.01 * np.sin(3 * seconds))
    voice = sum(np.sin(overtone * phase) / overtone for overtone in range(1, 6)) * np.sin(12 * seconds) ** 2
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, _RATE, 0, "NONE", ""))
        sound.writeframes((4000 * voice + generator.normal(0, 60, len(seconds))).astype("<i2").tobytes())
    return file.getvalue()


def _image(generator: np.random.Generator) -> bytes:
    from PIL import Image

    # Enlarged noise, which compresses about as a photograph does.
    noise, file = Image.fromarray(generator.integers(0, 256, (60, 80, 3), np.uint8)), io.BytesIO()
    size = _IMAGE_SIZES[generator.integers(len(_IMAGE_SIZES))]
    noise.resize(size, Image.Resampling.BICUBIC).save(file, "JPEG", quality=90)
    return file.getvalue()


_SENTENCES = Lifelike({"text": _words(20)}, "sentences of about 20 words. Longer texts take longer")
BY_TASK = {
    "text-classifier": _SENTENCES,
    "embedder": _SENTENCES,
    "token-classifier": _SENTENCES,
    "reranker": Lifelike(
        {"text": _words(6), "text_pair": _words(55)},
        "queries of about 6 words, with passages of about 55. Longer texts take longer",
    ),
    "speech": Lifelike(
        {"audio": _sound},
        "2 to 12 s of sound that holds no words. A decoder such as Whisper's does quite other work on real speech",
        resident=64,
    ),
    "detector": Lifelike({"image": _image}, "images in COCO's usual sizes", resident=64),
}
