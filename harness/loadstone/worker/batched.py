"""Makes a data set whose every sample is several of another's, for `nodes.batch`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from loadstone.sdk.dataset import Dataset
from loadstone.sdk.errors import InputError
from loadstone.sdk.protocol import READY_MADE
from loadstone.sdk.signature import Arrays


class Batched(Dataset):
    def __init__(self, inner: Dataset, size: int) -> None:
        self._inner, self._size = inner, size
        self._items: dict[int, list[int]] = {}
        self.metrics, self.outputs, self.generated = inner.metrics, inner.outputs, inner.generated
        self.json_outputs = inner.json_outputs
        self.resident = max(1, inner.resident // size) if inner.resident else None
        if inner.audio_seconds:
            batches = map(self._members, range(len(self)))
            self.audio_seconds = [sum(inner.audio_seconds[member] for member in members) for members in batches]
        self.warn(
            f"Each request holds {size} of the data set's samples, and counts as one sample in rates and latencies."
        )

    def __len__(self) -> int:
        return -(-len(self._inner) // self._size)

    def sample(self, index: int) -> Arrays:
        samples = list(self._inner.load(self._members(index)))
        self._items[index] = [max(map(len, sample.values())) for sample in samples]
        try:
            if READY_MADE in samples[0]:
                raise ValueError("ready-made requests cannot be joined")
            return {name: np.concatenate([sample[name] for sample in samples]) for name in samples[0]}
        except ValueError as error:
            raise InputError(f"{self.locate(index)} cannot share a request ({error}). Remove nodes.batch.") from error

    def locate(self, index: int) -> str:
        return f"the batch from {self._inner.locate(index * self._size)}"

    def reply(self, index: int, outputs: Arrays) -> bytes:
        parts, start = [], 0
        for member, items in zip(self._members(index), self._items[index], strict=True):
            reply = bytes(
                self._inner.reply(member, {name: array[start : start + items] for name, array in outputs.items()})
            )
            parts += [len(reply).to_bytes(4, "little"), reply]
            start += items
        return b"".join(parts)

    def score(self, replies: Iterator[tuple[int, bytes]], folder: Path) -> dict[str, float]:
        def apart() -> Iterator[tuple[int, bytes]]:
            for index, joined in replies:
                end = 0
                for member in range(index * self._size, min(len(self._inner), (index + 1) * self._size)):
                    start = end + 4
                    end = start + int.from_bytes(joined[end:start], "little")
                    yield member, joined[start:end]

        return self._inner.score(apart(), folder)

    def fingerprint(self) -> str | None:
        return self._inner.fingerprint()

    def _members(self, index: int) -> list[int]:
        """List a batch's samples. The last batch is filled from the start, so that all are of one size."""
        return [member % len(self._inner) for member in range(index * self._size, (index + 1) * self._size)]
