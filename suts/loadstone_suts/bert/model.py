"""The `bert` plugin: its description and the removal of padding."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from loadstone import (
    Arrays,
    Description,
    InputError,
    Placement,
    Resources,
    Signature,
    Tensor,
    WordPiece,
    fingerprint,
)
from loadstone_suts.hub.base import HubModel, HubOptions

OUTPUTS = ("start_logits", "end_logits")
# The logit that MLPerf's scorer gives to positions past the end of a reply.
PADDING_LOGIT = -10000.0


class Bert(HubModel):
    """Any WordPiece checkpoint for extractive question answering, with padding removed."""

    Options = HubOptions
    architectures = ("ForQuestionAnswering",)
    head = "answer head"
    suggestion = "distilbert/distilbert-base-uncased-distilled-squad"

    def describe(self) -> Description:
        tokens, logits = Tensor(shape=(-1,), dtype="int64"), Tensor(shape=(-1,))
        signature = Signature(inputs=dict.fromkeys(self._id_limits, tokens), outputs=dict.fromkeys(OUTPUTS, logits))
        return Description(name=self.options.name, signature=signature, tokenizer=self._tokenizer)

    def resources(self) -> Resources:
        # Dynamic int8 scales by the whole batch, which would let batch mates change an answer.
        return replace(super().resources(), batch_limit=1 if self.options.precision == "int8" else None)

    def load(self) -> None:
        self._weights = fingerprint(self._checkpoint.weights(), self._config)
        self._open: Callable[[Placement], Callable[[Arrays], Arrays]]
        if self._runtime == "onnx":
            from loadstone_suts.bert.onnx_runtime import load_onnx

            inputs = list(self._id_limits)
            self._open = load_onnx(self._checkpoint, self._weights, self._tokenizer, inputs, self.options.precision)
        else:
            from loadstone_suts.bert.torch_runtime import load_torch

            self._open = load_torch(self._checkpoint, self._devices, self.options.precision)

    def fingerprint(self) -> str:
        return fingerprint(self._weights, self._runtime, self.options.precision)

    def instance(self, placement: Placement) -> Callable[[Arrays], Arrays]:
        forward = self._open(placement)

        def predict(batch: Arrays) -> Arrays:
            real = batch["attention_mask"] != 0
            used = int(np.flatnonzero(real.any(axis=0))[-1]) + 1
            outputs = forward({name: np.ascontiguousarray(array[:, :used]) for name, array in batch.items()})
            # Padded back to the input's width, so that an answer's shape does not depend on its batch mates.
            padded = {name: np.full(real.shape, PADDING_LOGIT, np.float32) for name in OUTPUTS}
            for name, logits in padded.items():
                np.copyto(logits[:, :used], outputs[name], where=real[:, :used])
            return padded

        return predict

    def length(self, sample: Arrays) -> int:
        return int(np.count_nonzero(sample["attention_mask"]))

    def check(self, sample: Arrays) -> None:
        mask = sample["attention_mask"]
        longest = self._config.get("max_position_embeddings", 512)
        if not 0 < mask.shape[1] <= longest:
            raise InputError(f"the sequence has {mask.shape[1]} tokens, but the model takes 1 to {longest}.")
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

    @cached_property
    def _tokenizer(self) -> WordPiece:
        return WordPiece.read(self._checkpoint)

    @cached_property
    def _id_limits(self) -> dict[str, int]:
        """Each input, with the first value that it may not hold."""
        limits = {
            "input_ids": self._config.get("vocab_size") or len(self._tokenizer.vocabulary),
            "attention_mask": 2,
        }
        segments = self._config.get("type_vocab_size", 0)
        return limits | {"token_type_ids": segments} if segments > 1 else limits
