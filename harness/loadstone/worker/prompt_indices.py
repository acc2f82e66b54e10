"""Stands in for prompts with their indices, so that no text is held for a sample that is not being sent."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from loadstone.dispatch.conversations import PROMPT_INDEX
from loadstone.engine.generation import first_stop
from loadstone.sdk.dataset import Dataset
from loadstone.sdk.errors import InputError
from loadstone.sdk.prompts import Prompts
from loadstone.sdk.signature import Arrays


class PromptIndices(Dataset):
    def __init__(self, dataset: Dataset, kind: str, body: Mapping[str, Any]) -> None:
        """`body` holds the keys that every request gets."""
        if not isinstance(dataset, Prompts):
            raise InputError(
                f"a language model takes prompts, and the data set '{kind}' has none. Set dataset.kind to `prompts`, "
                "for a file, or to `synthetic-prompts`."
            )
        self.prompts, self._body = dataset, body
        self.metrics, self.generated = dataset.metrics, dataset.generated
        # If this is set, LoadGen gets each reply's ids, and they become text only to be scored.
        self.decode: Callable[[Sequence[int]], str] | None = None

    def __len__(self) -> int:
        return len(self.prompts)

    def sample(self, index: int) -> Arrays:
        return {PROMPT_INDEX: np.array([index])}

    def locate(self, index: int) -> str:
        return self.prompts.locate(index)

    def reply(self, index: int, outputs: Arrays) -> bytes:
        if self.decode:
            return outputs["token_ids"].tobytes()
        return self.prompts.reply(index, {"text": outputs["text"]})

    def score(self, replies: Iterator[tuple[int, bytes]], folder: Path) -> dict[str, float]:
        return self.prompts.score(((index, self._as_text(index, reply)) for index, reply in replies), folder)

    def fingerprint(self) -> str | None:
        return self.prompts.fingerprint()

    def _as_text(self, index: int, reply: bytes) -> bytes:
        if self.decode is None:
            return reply
        text = self.decode(np.frombuffer(reply, "<i4").tolist())
        # The ids of a reply that was stopped hold the stop itself, which is no part of its text.
        stops = {**self.prompts.conversation(index)[0].body, **self._body}.get("stop") or ()
        text = text[: first_stop(text, [stops] if isinstance(stops, str) else stops)]
        return self.prompts.reply(index, {"text": np.array([text.encode()], object)})
