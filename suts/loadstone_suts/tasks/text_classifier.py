"""Defines the `text-classifier` task, which returns the best classes for each text or pair of texts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone import Arrays, Signature, Tensor
from loadstone_suts.ranking import rank
from loadstone_suts.runtimes.network import Head
from loadstone_suts.tasks.text import TEXT, TextTask

_TOP_K = 5


class TextClassifier(TextTask):
    """Any transformers checkpoint that classifies a text, or a pair of texts."""

    task = "text-classifier"
    head = Head(
        name="classifier",
        auto_class="AutoModelForSequenceClassification",
        architectures=("ForSequenceClassification",),
        suggestion="distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    )

    def signature(self) -> Signature:
        kept = (min(_TOP_K, len(self.labels()) or self.config.get("num_labels", 2)),)
        outputs = {"classes": Tensor(shape=kept, dtype="int32"), "scores": Tensor(shape=kept)}
        return Signature(inputs={"text": TEXT}, optional={"text_pair": TEXT}, outputs=outputs)

    def finish(self, outputs: Sequence[NDArray[Any]], encoded: Any, batch: Arrays) -> Arrays:
        return rank(np.stack(outputs), _TOP_K, label_offset=0, logits=True)
