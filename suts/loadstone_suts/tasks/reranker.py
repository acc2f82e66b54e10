"""Defines the `reranker` task, which scores how well two texts go together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone import Arrays, InputError, Signature, Tensor
from loadstone_suts.runtimes.network import Forward, Head
from loadstone_suts.tasks.text import TEXT, TextTask


class Reranker(TextTask):
    """A cross-encoder, which gives one logit for a query and a passage."""

    task = "reranker"
    head = Head(
        name="scoring head",
        auto_class="AutoModelForSequenceClassification",
        architectures=("ForSequenceClassification",),
        suggestion="cross-encoder/ms-marco-MiniLM-L6-v2",
    )

    def signature(self) -> Signature:
        if (classes := len(self.labels()) or self.config.get("num_labels", 2)) != 1:
            raise InputError(
                f"{self.options.name} gives {classes} scores for a pair, and a reranker gives one. "
                "Set model.kind: text-classifier."
            )
        return Signature(inputs={"text": TEXT, "text_pair": TEXT}, outputs={"score": Tensor()})

    def finish(self, outputs: Sequence[NDArray[Any]], encoded: Any, batch: Arrays) -> Arrays:
        return {"score": np.concatenate(outputs)}

    def reference(self) -> tuple[Forward, None]:
        return self.plain_predictor(), None
