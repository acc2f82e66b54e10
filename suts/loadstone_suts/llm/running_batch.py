"""Runs transformers' forward pass and cache over a batch that requests join and leave between tokens."""

import inspect
from collections.abc import Sequence
from queue import SimpleQueue
from typing import Any

import torch
from transformers import DynamicCache

from loadstone import GenerationRequest
from loadstone_suts.llm.streams import Stream

# Prompts are read together up to this many tokens, if padding is at most this share of them.
_MOST_PREFILL_TOKENS, _MOST_PADDING = 1024, 0.15
_LAYER_TYPES = {"full_attention", "sliding_attention"}
# These scale every position by the longest sequence in the batch.
_SHARED_ROPE_TYPES = ("dynamic", "longrope")


def can_batch(config: Any, network_class: Any) -> bool:
    """Tells whether all of the model's state is keys and values, which padding on the left leaves as they are."""
    text_config = config.get_text_config(decoder=True)
    rope = str(getattr(text_config, "rope_parameters", None))
    return (
        "position_ids" in inspect.signature(network_class.forward).parameters
        and set(getattr(text_config, "layer_types", None) or ()) <= _LAYER_TYPES
        and not any(f"'{kind}'" in rope for kind in _SHARED_ROPE_TYPES)
    )


class Rows:
    """Holds some sequences' keys and values, padded on the left so that they end together."""

    def __init__(self, network: Any, prompts: Sequence[Sequence[int]]) -> None:
        """Reads the prompts."""
        self._network, self._cache = network, DynamicCache()
        # Releases differ in their name for the cache. The last spares the logits of all but the latest token.
        wanted = {"cache": self._cache, "past_key_values": self._cache, "logits_to_keep": 1}
        taken = inspect.signature(network.forward).parameters
        self._arguments = {name: value for name, value in wanted.items() if name in taken}
        longest = max(map(len, prompts))
        ids = torch.tensor([[0] * (longest - len(each)) + list(each) for each in prompts], device=network.device)
        self._mask = ids.new_tensor([[0] * (longest - len(each)) + [1] * len(each) for each in prompts])
        self._forward(ids)

    def advance(self, tokens: Sequence[int]) -> None:
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        self._forward(self._mask.new_tensor(tokens)[:, None])

    def keep(self, rows: Sequence[int]) -> None:
        mask = self._mask[rows]
        self._mask = mask[:, -int(mask.sum(1).max()) :]
        for layer in self._cache.layers:
            layer.keys, layer.values = (each[rows, :, -self._mask.shape[1] :] for each in (layer.keys, layer.values))

    def join(self, others: Sequence["Rows"]) -> None:
        parts = [self, *others]
        self._mask = _stacked([part._mask for part in parts], axis=1)
        for layers in zip(*(part._cache.layers for part in parts), strict=True):
            layers[0].keys = _stacked([layer.keys for layer in layers], axis=2)
            layers[0].values = _stacked([layer.values for layer in layers], axis=2)

    def _forward(self, ids: torch.Tensor) -> None:
        positions = (self._mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        outputs = self._network(
            input_ids=ids,
            attention_mask=self._mask,
            position_ids=positions,
            use_cache=True,
            **self._arguments,
        )
        # Of each row's next token.
        self.logits: torch.Tensor = outputs.logits[:, -1].float()


class RunningBatch:
    def __init__(self, network: Any, end_tokens: Sequence[int]) -> None:
        self._network, self._end_tokens = network, list(end_tokens)
        # A stream for each row, and its latest token.
        self._running: dict[Stream, int] = {}
        self._rows: list[Rows] = []

    def work(self, waiting: SimpleQueue[Stream]) -> None:
        with torch.inference_mode():
            while True:
                # A new request is read at once, so the others' next tokens wait for its prefill.
                while not (self._running and waiting.empty()):
                    arrivals = [waiting.get(), *(waiting.get() for _ in range(waiting.qsize()))]
                    for group in _prefill_groups(arrivals):
                        self._admit(group)
                try:
                    self._step()
                except Exception as error:
                    for stream in self._running:
                        stream.end(error)
                    self._running, self._rows = {}, []

    def _admit(self, group: list[Stream]) -> None:
        try:
            rows = Rows(self._network, [stream.request.ids for stream in group])
            self._running |= self._emit(group, rows.logits)
            self._rows.append(rows)
        except Exception as error:
            for stream in group:
                stream.end(error)

    def _step(self) -> None:
        rows, *newcomers = self._rows
        if newcomers:
            rows.join(newcomers)
        kept = {row: stream for row, stream in enumerate(self._running) if not stream.over}
        if not kept:
            self._running, self._rows = {}, []
            return
        if len(kept) < len(self._running):
            rows.keep(list(kept))
        self._rows, streams = [rows], list(kept.values())
        rows.advance([self._running[stream] for stream in streams])
        self._running = self._emit(streams, rows.logits)

    def _emit(self, streams: list[Stream], logits: torch.Tensor) -> dict[Stream, int]:
        """Chooses each stream's next token and sends it."""
        chosen = [self._choose(stream.request, own) for stream, own in zip(streams, logits, strict=True)]
        tokens = dict(zip(streams, torch.stack(chosen).tolist(), strict=True))
        for stream, token in tokens.items():
            stream.tokens.put(token)
            stream.generated += 1
            if token in self._end_tokens or stream.generated == stream.request.output_tokens:
                stream.end()
        return tokens

    def _choose(self, request: GenerationRequest, logits: torch.Tensor) -> torch.Tensor:
        if request.exact:
            logits[self._end_tokens] = -torch.inf
        if not request.temperature:
            return logits.argmax()
        # A tiny temperature would overflow, and fail every row's request.
        scaled = (logits - logits.max()) / max(request.temperature, 1e-5)
        return torch.multinomial(scaled.softmax(0), 1)[0]


def batch_error(network: Any, short: Sequence[int], long: Sequence[int]) -> float:
    """Gives how far joining a longer prompt moves the logits of a shorter one's last token, over their spread."""
    with torch.inference_mode():
        alone = network(input_ids=torch.tensor([short], device=network.device)).logits[0, -1].float()
        rows = Rows(network, [short[:-1]])
        rows.join([Rows(network, [long])])
        rows.advance([short[-1], long[-1]])
        return float((rows.logits[0] - alone).std() / alone.std())


def _prefill_groups(streams: list[Stream]) -> list[list[Stream]]:
    """Groups prompts of like length, the longest of each group last."""
    groups: list[list[Stream]] = []
    for stream in sorted(streams, key=lambda stream: len(stream.request.ids)):
        lengths = [len(each.request.ids) for each in (*(groups[-1] if groups else ()), stream)]
        padded = len(lengths) * lengths[-1]
        if groups and padded <= _MOST_PREFILL_TOKENS and sum(lengths) >= (1 - _MOST_PADDING) * padded:
            groups[-1].append(stream)
        else:
            groups.append([stream])
    return groups


def _stacked(parts: list[torch.Tensor], axis: int) -> torch.Tensor:
    """Joins the parts' rows, with zeros before each that is shorter along this axis."""
    longest, untouched = max(part.shape[axis] for part in parts), [0, 0] * (parts[0].ndim - axis - 1)
    return torch.cat([torch.nn.functional.pad(part, [*untouched, longest - part.shape[axis], 0]) for part in parts])
