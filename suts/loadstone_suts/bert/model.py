"""Defines the `bert` task, which removes padding before a batch is run and puts it back afterwards."""

from functools import cached_property
from typing import TypedDict, cast

import numpy as np

from loadstone import Arrays, Description, InputError, Signature, Tensor, WordPiece
from loadstone_suts.runtimes.buckets import Buckets
from loadstone_suts.runtimes.network import Forward, Head, Network, Probes
from loadstone_suts.tasks.agreement import poor_correlation
from loadstone_suts.tasks.base import GraphOptions, Task

OUTPUTS = ("start_logits", "end_logits")
# The logit that MLPerf's scorer gives to positions past the end of a reply.
PADDING_LOGIT = -10000.0

_PROBE_PASSAGE = (
    "The ferry leaves the north quay at seven each morning and reaches the island two hours later. "
    "In winter it also carries the post, and the captain stops at the lighthouse to land fuel."
)
# The longest is last, so that the last item has no padding.
_PROBE_QUESTIONS = ["When does the ferry leave?", "Why does the captain stop at the lighthouse in winter?"]


class _Config(TypedDict, total=False):
    vocab_size: int
    type_vocab_size: int


class Bert(Task):
    """Any checkpoint for extractive question answering, with padding removed."""

    Options = GraphOptions
    options: GraphOptions
    head = Head(
        name="answer head",
        auto_class="AutoModelForQuestionAnswering",
        architectures=("ForQuestionAnswering",),
        suggestion="distilbert/distilbert-base-uncased-distilled-squad",
    )

    def describe(self) -> Description:
        tokens, logits = Tensor(shape=(-1,), dtype="int64"), Tensor(shape=(-1,))
        signature = Signature(inputs=dict.fromkeys(self._id_limits, tokens), outputs=dict.fromkeys(OUTPUTS, logits))
        return Description(
            name=self.options.name,
            signature=signature,
            tokenizer=self._wordpiece,
            tokenizer_json=self.checkpoint.tokenizer_json(),
        )

    def network(self) -> Network:
        return Network(
            cache_name="bert",
            checkpoint=self.checkpoint,
            head=self.head,
            outputs=OUTPUTS,
            free_axes={0: "batch", 1: "tokens"},
            probes=self._probes,
            disagreement=poor_correlation,
            buckets=Buckets(lambda: self._probes().to_check, self._longest),
        )

    def predictor(self, forward: Forward) -> Forward:
        def predict(batch: Arrays) -> Arrays:
            real = batch["attention_mask"] != 0
            used = int(np.flatnonzero(real.any(axis=0))[-1]) + 1
            outputs = forward({name: np.ascontiguousarray(array[:, :used]) for name, array in batch.items()})
            # Padded back to the input's width, so that an output's shape does not depend on its batch mates.
            padded = {name: np.full(real.shape, PADDING_LOGIT, np.float32) for name in OUTPUTS}
            for name, logits in padded.items():
                np.copyto(logits[:, :used], outputs[name], where=real[:, :used])
            return padded

        return predict

    def length(self, sample: Arrays) -> int:
        return int(np.count_nonzero(sample["attention_mask"]))

    def check(self, sample: Arrays) -> None:
        mask = sample["attention_mask"]
        if not 0 < mask.shape[1] <= self._longest:
            raise InputError(f"the sequence has {mask.shape[1]} tokens, but the model takes 1 to {self._longest}.")
        for name, limit in self._id_limits.items():
            array = sample[name]
            if array.shape != mask.shape:
                raise InputError(
                    f"'{name}' has shape {list(array.shape)}, but 'attention_mask' has {list(mask.shape)}."
                )
            if array.min() < 0 or array.max() >= limit:
                stray = array[(array < 0) | (array >= limit)][0]
                meaning = "the vocabulary's" if name == "input_ids" else "the range"
                raise InputError(f"'{name}' holds {stray}, outside {meaning} 0 to {limit - 1}.")
        if not mask.any(axis=1).all():
            raise InputError("'attention_mask' is all zero, so the sequence has no tokens.")

    def _probes(self) -> Probes:
        tokenizer = self.describe().load_tokenizer()
        tokenizer.no_padding()
        tokenizer.no_truncation()
        pairs = [tokenizer.encode(question, _PROBE_PASSAGE) for question in _PROBE_QUESTIONS]
        ids, mask, segments = np.zeros((3, len(pairs), max(map(len, pairs))), np.int64)
        for row, pair in enumerate(pairs):
            ids[row, : len(pair)] = pair.ids
            mask[row, : len(pair)] = 1
            segments[row, : len(pair)] = pair.type_ids
        arrays = {"input_ids": ids, "attention_mask": mask, "token_type_ids": segments}
        to_export = {name: arrays[name] for name in self._id_limits}
        # One item more and one token fewer.
        to_check = {name: np.concatenate([array, array[:1]])[:, 1:].copy() for name, array in to_export.items()}
        return Probes(to_export, to_check)

    def _vocabulary_size(self) -> int:
        tokenizers = Description(name="", tokenizer=self._wordpiece, tokenizer_json=self.checkpoint.tokenizer_json())
        return int(tokenizers.load_tokenizer().get_vocab_size())

    @property
    def _longest(self) -> int:
        return self.positions or 512

    @cached_property
    def _config(self) -> _Config:
        return cast(_Config, self.config)

    @cached_property
    def _wordpiece(self) -> WordPiece | None:
        return WordPiece.read_if_used(self.checkpoint)

    @cached_property
    def _id_limits(self) -> dict[str, int]:
        """Maps each input to the first value that it may not hold."""
        limits = {
            "input_ids": self._config.get("vocab_size") or self._vocabulary_size(),
            "attention_mask": 2,
        }
        segments = self._config.get("type_vocab_size", 0)
        if segments > 1:
            limits["token_type_ids"] = segments
        return limits
