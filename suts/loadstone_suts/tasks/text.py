"""Defines what the tasks on text share: tokenising, a limit on length, and batches with little padding."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from loadstone import Arrays, Count, Description, InputError, Signature, Tensor, WordPiece, span
from loadstone_suts.runtimes.devices import CPU
from loadstone_suts.runtimes.network import Forward, Network, Probes
from loadstone_suts.tasks.agreement import poor_correlation
from loadstone_suts.tasks.base import Task, TaskOptions
from loadstone_suts.tasks.processors import read_settings, read_tokenizer

TEXT = Tensor(dtype="bytes")
_USUAL_LIMIT = 512
# transformers writes a huge number for a tokenizer with no limit.
_NO_LIMIT = 10**7
# On a CPU, more tokens than this outgrow the caches, and more padding costs more than another pass does.
_MOST_TOKENS, _MOST_PADDING = 1024, 24
# They differ in mood and subject, so that a model's outputs differ too.
_PROBE_TEXTS = (
    "What a dull, clumsy film.",
    "The ferry leaves Oban at seven each morning.",
    "I loved every minute of it, and so did Maria.",
    "When does the ferry leave?",
    "Shares in the company fell after it reported a loss for the third year running.",
    "The soup was cold, and the waiter was rude about it.",
    "A warm and funny story that is beautifully told.",
    "In winter the boat also carries the post to Scotland's islands, and it stops at the lighthouse to land fuel.",
)


class TextOptions(TaskOptions):
    max_tokens: Annotated[Count, Field(ge=8)] | None = None
    """Cut each text, or pair, to this many tokens. Without it, to the checkpoint's own limit."""


class TextTask(Task):
    """Takes UTF-8 text, so that tokenising is timed. A subclass gives `signature` and `finish`."""

    Options = TextOptions
    options: TextOptions
    cpu_batch = 32
    # The value of `Description.task`.
    task: ClassVar[str]
    # The field of transformers' result that `finish` reads.
    output: ClassVar[str] = "logits"

    @abstractmethod
    def signature(self) -> Signature: ...

    @abstractmethod
    def finish(self, outputs: Sequence[NDArray[Any]], encoded: Any, batch: Arrays) -> Arrays:
        """Makes the batch's outputs from each item's row of the network's, in which no padding is left."""

    def describe(self) -> Description:
        # The limit comes first, because it fetches the tokenizer's settings.
        longest, tokenizer_json, wordpiece = self.longest, self.checkpoint.tokenizer_json(), None
        if tokenizer_json is None:
            with suppress(InputError):
                wordpiece = WordPiece.read(self.checkpoint)
        return Description(
            name=self.options.name,
            signature=self.signature(),
            task=self.task,
            longest=longest,
            tokenizer=wordpiece,
            tokenizer_json=tokenizer_json,
            labels=self.labels(),
            caveats=self.caveats(),
        )

    def caveats(self) -> list[str]:
        return []

    def own_limit(self) -> int | None:
        """Override to give a limit on tokens that the checkpoint keeps outside transformers' files."""
        return None

    def encode(self, batch: Arrays) -> Any:
        """Returns transformers' encoding of the batch, cut to the limit and not padded."""
        pairs = self.texts(batch, "text_pair") if "text_pair" in batch else None
        return self.tokenizer(self.texts(batch, "text"), pairs, truncation=True, max_length=self.longest)

    def texts(self, batch: Arrays, name: str) -> list[str]:
        return [text.decode() for text in batch[name]]

    def network(self) -> Network:
        return Network(
            cache_name=self.task,
            checkpoint=self.checkpoint,
            head=self.head,
            outputs=(self.output,),
            free_axes={0: "batch", 1: "tokens"},
            probes=self._probes,
            disagreement=poor_correlation,
            export_settings=tuple(self.tokenizer.model_input_names),
        )

    def output_settings(self) -> list[object]:
        return [self.options.precision, self.longest, self.checkpoint.file("tokenizer.json")]

    def predictor(self, forward: Forward) -> Forward:
        limits = (_MOST_TOKENS, _MOST_PADDING) if self.devices == CPU else (math.inf, math.inf)
        if self._runs_alone:
            limits = (0, 0)
        by_token = self.head.by_token
        # This fixes the tokenizer's settings, after which threads may share it.
        self.encode(self.example())

        def predict(batch: Arrays) -> Arrays:
            with span("tokenise"):
                encoded = self.encode(batch)
            lengths = list(map(len, encoded["input_ids"]))
            outputs: dict[int, NDArray[Any]] = {}
            for rows in similar_lengths(lengths, *limits):
                for row, output in zip(rows, forward(self._padded(encoded, rows))[self.output], strict=True):
                    outputs[row] = output[: lengths[row]] if by_token else output
            return self.finish([outputs[row] for row in range(len(lengths))], encoded, batch)

        return predict

    def length(self, sample: Arrays) -> int:
        # Bytes stand in for tokens, which it would take too long to count.
        return sum(len(text) for texts in sample.values() for text in texts) // len(sample["text"])

    def check(self, sample: Arrays) -> None:
        for name, texts in sample.items():
            try:
                for text in texts:
                    text.decode()
            except UnicodeDecodeError:
                raise InputError(f"'{name}' is not UTF-8 text.") from None

    def example(self) -> Arrays:
        return self._sample(_PROBE_TEXTS[1:2])

    @cached_property
    def tokenizer(self) -> Any:
        return read_tokenizer(self.checkpoint, truncation_side="right")

    def _sample(self, texts: Sequence[str]) -> Arrays:
        column = np.array([text.encode() for text in texts], object)
        if "text_pair" not in self.signature().inputs:
            return {"text": column}
        return {"text": np.full(len(texts), _PROBE_TEXTS[3].encode(), object), "text_pair": column}

    def _padded(self, encoded: Any, rows: Sequence[int]) -> Arrays:
        """Pads on the right, where every position keeps its number."""
        width = max(len(encoded["input_ids"][row]) for row in rows)
        arrays = {}
        for name, sequences in encoded.items():
            padding = (self._own_padding_id or 0) if name == "input_ids" else 0
            arrays[name] = array = np.full((len(rows), width), padding, np.int64)
            for place, row in enumerate(rows):
                array[place, : len(sequences[row])] = sequences[row]
        return arrays

    def _probes(self) -> Probes:
        # A long text too, since some networks work in windows that a short one never fills.
        encoded = self.encode(self._sample([*_PROBE_TEXTS, " ".join(_PROBE_TEXTS * 6)]))
        *short, long = range(len(_PROBE_TEXTS) + 1)
        to_export, to_check = (short[-1:], short[:1]) if self._runs_alone else ([0, short[-1]], short[:-1])
        return Probes(
            to_export=self._padded(encoded, to_export),
            to_check=self._padded(encoded, to_check),
            alone=[self._padded(encoded, [row]) for row in (*short, long)],
        )

    @cached_property
    def _own_padding_id(self) -> int | None:
        own = getattr(read_settings(self.checkpoint).get_text_config(), "pad_token_id", None)
        return own if isinstance(own, int) and own >= 0 else None

    @property
    def _runs_alone(self) -> bool:
        """A decoder finds each text's last token by the config's padding id, and cannot batch without one."""
        return self._own_padding_id is None and not self.head.by_token

    @cached_property
    def longest(self) -> int:
        positions = self.positions
        stated = self.checkpoint.json("tokenizer_config.json").get("model_max_length")
        if asked := self.options.max_tokens:
            if positions and asked > positions:
                raise InputError(f"model.max_tokens is {asked}, but {self.options.name} takes {positions}. Lower it.")
            return asked
        limits = [limit for limit in (positions, self.own_limit() or stated) if limit and limit < _NO_LIMIT]
        return int(min(limits, default=_USUAL_LIMIT))


def similar_lengths(lengths: Sequence[int], most_tokens: float, most_padding: float) -> Iterator[list[int]]:
    """Groups the rows, longest first. Padded to its first row, a group stays within both limits or has one row."""
    group: list[int] = []
    width = padding = 0
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        padding += width - lengths[row]
        if group and (padding > most_padding or width * (len(group) + 1) > most_tokens):
            yield group
            group = []
        if not group:
            width, padding = lengths[row], 0
        group.append(row)
    if group:
        yield group
