"""Runs transformers' own `generate` on one request at a time, which suits any causal language model."""

from collections.abc import Sequence
from queue import SimpleQueue
from typing import Any

import torch

from loadstone_suts.llm.streams import Stream


class OneAtATime:
    def __init__(self, network: Any, end_tokens: Sequence[int]) -> None:
        from transformers import GenerationConfig

        self._network = network
        # The checkpoint's own settings may sample or penalise repeats, which a running batch would not.
        network.generation_config = GenerationConfig(eos_token_id=list(end_tokens) or None, pad_token_id=0)

    def work(self, waiting: SimpleQueue[Stream]) -> None:
        while True:
            stream = waiting.get()
            try:
                self._generate(stream)
                stream.end()
            except Exception as error:
                stream.end(error)

    def _generate(self, stream: Stream) -> None:
        request = stream.request

        # `generate` asks this after each token.
        def is_over(ids: torch.Tensor, scores: object, **others: object) -> torch.Tensor:
            stream.tokens.put(int(ids[0, -1]))
            return torch.tensor([stream.over], device=ids.device)

        ids = torch.tensor([request.ids], device=self._network.device)
        sampling = (
            {"do_sample": True, "temperature": float(request.temperature), "top_k": 0} if request.temperature else {}
        )
        self._network.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=request.output_tokens,
            min_new_tokens=request.output_tokens if request.exact else 0,
            stopping_criteria=[is_over],
            **sampling,
        )
