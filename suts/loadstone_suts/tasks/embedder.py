"""Defines the `embedder` task, which returns one vector for each text."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone import Arrays, InputError, Signature, Tensor
from loadstone_suts.runtimes.network import Forward, Head, Network
from loadstone_suts.tasks.pooling import Pooling, Step
from loadstone_suts.tasks.text import TEXT, TextTask


class Embedder(TextTask):
    """A sentence-transformers checkpoint, pooled and normalised as it says, or any text encoder."""

    task = "embedder"
    output = "last_hidden_state"
    head = Head(
        name="encoder",
        auto_class="AutoModel",
        # Any checkpoint has one.
        architectures=("",),
        suggestion="sentence-transformers/all-MiniLM-L6-v2",
        by_token=True,
        unused=("pooler.",),
    )

    def signature(self) -> Signature:
        return Signature(inputs={"text": TEXT}, outputs={"embedding": Tensor(shape=(-1,))})

    def network(self) -> Network:
        network = super().network()
        if self.config.get("model_type") in ("t5", "mt5", "umt5"):
            # Their bare model has a decoder too.
            return replace(network, head=replace(self.head, auto_class="AutoModelForTextEncoding"))
        return network

    def labels(self) -> dict[int, str]:
        return {}

    def caveats(self) -> list[str]:
        if self._pooling:
            return []
        return [
            f"{self.options.name} has no modules.json to say how it pools, so an embedding is assumed to be the mean "
            "of its hidden states. Saving it with sentence-transformers adds that file."
        ]

    def own_limit(self) -> int | None:
        limit: int | None = self._settings.get("max_seq_length")
        return limit

    def texts(self, batch: Arrays, name: str) -> list[str]:
        texts = [(self._prompt + text).strip() for text in super().texts(batch, name)]
        return [text.lower() for text in texts] if self._settings.get("do_lower_case") else texts

    def load(self) -> None:
        super().load()
        self._embed: Step = (self._pooling or Pooling(("mean",))).load(self.checkpoint)

    def output_settings(self) -> list[object]:
        later = self._pooling.later if self._pooling else ()
        weights = [self.checkpoint.file(f"{folder}/model.safetensors") for kind, folder in later if kind == "Dense"]
        casing = ["lower case"] if self._settings.get("do_lower_case") else []
        return [*super().output_settings(), repr(self._pooling), self._prompt, *weights, *casing]

    def finish(self, outputs: Sequence[NDArray[Any]], encoded: Any, batch: Arrays) -> Arrays:
        return {"embedding": np.stack([self._embed(states) for states in outputs])}

    def reference(self) -> tuple[Forward, None]:
        return self.plain_predictor(), None

    @cached_property
    def _pooling(self) -> Pooling | None:
        return Pooling.read(self.checkpoint)

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return self.checkpoint.json("sentence_bert_config.json") if self._pooling else {}

    @cached_property
    def _prompt(self) -> str:
        """Gives what the checkpoint puts before each text unasked."""
        settings = self.checkpoint.json("config_sentence_transformers.json") if self._pooling else {}
        prompt = str((settings.get("prompts") or {}).get(settings.get("default_prompt_name"), ""))
        if prompt and self._pooling and not self._pooling.includes_prompt:
            raise InputError(
                f"{self.options.name} leaves its default prompt out of its pooling, which an embedder cannot do. "
                "Choose another checkpoint, or write a plugin."
            )
        return prompt
