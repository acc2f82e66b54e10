"""Runs an encoder-decoder's decoder on PyTorch, greedily, whichever runtime runs its encoder."""

import inspect
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from loadstone import Arrays, Placement, span
from loadstone_suts.runtimes.network import Decoding, Forward, Network, Settings, StartInstance
from loadstone_suts.runtimes.pytorch import copies_on, read_pretrained
from loadstone_suts.runtimes.torch_devices import DTYPES, copy_in, set_up_thread


def with_decoder(network: Network, settings: Settings, start_encoder: StartInstance) -> StartInstance:
    """The instances give `tokens`: a row of ids for each item, with its end token, and then -1."""
    decoding, (output,) = network.decoding, network.outputs
    assert decoding is not None
    module = read_pretrained(network.checkpoint, network.head, dtype=DTYPES[settings.precision])
    # The runtime has its own copy.
    module.get_encoder().to("meta")
    decoders = copies_on(torch.nn.ModuleList([module.get_decoder(), module.get_output_embeddings()]), settings.devices)

    def start_instance(placement: Placement) -> Forward:
        encode, device = start_encoder(placement), placement.device
        decoder, to_logits = decoders[device]
        set_up_thread(placement)

        def forward(batch: Arrays) -> Arrays:
            if device == "cpu":
                # One item fills a core, and several would outgrow its caches.
                rows = range(len(next(iter(batch.values()))))
                items = [{name: array[row : row + 1] for name, array in batch.items()} for row in rows]
                states = np.concatenate([encode(item)[output] for item in items])
            else:
                states = encode(batch)[output]
            with torch.inference_mode(), span("generate"):
                on_device = copy_in({output: states}, device)[output]
                return {"tokens": _generate(decoder, to_logits, on_device, decoding)}

        return forward

    return start_instance


def _generate(decoder: Any, to_logits: Any, states: torch.Tensor, decoding: Decoding) -> NDArray[np.int64]:
    states, device = states.to(decoder.dtype), states.device
    tokens = np.full((len(states), decoding.most_tokens), -1, np.int64)
    never = torch.tensor(decoding.never, dtype=torch.long, device=device)
    # transformers has renamed this argument.
    cache_name = "cache" if "cache" in inspect.signature(decoder.forward).parameters else "past_key_values"
    rows, cache = np.arange(len(states)), None
    ids = torch.tensor([decoding.prompt] * len(states), device=device)
    for step in range(decoding.most_tokens):
        result = decoder(input_ids=ids, encoder_hidden_states=states, use_cache=True, **{cache_name: cache})
        cache, logits = result.past_key_values, to_logits(result.last_hidden_state[:, -1])
        logits[:, never] = -torch.inf
        if step == 0:
            logits[:, list(decoding.never_first)] = -torch.inf
        ids = logits.argmax(dim=1, keepdim=True)
        tokens[rows, step] = ids[:, 0].cpu().numpy()
        going = np.flatnonzero(tokens[rows, step] != decoding.end)
        if not len(going):
            break
        if len(going) < len(rows):
            kept = torch.from_numpy(going).to(device)
            cache.batch_select_indices(kept)
            rows, ids, states = rows[going], ids[kept], states[kept]
    return tokens
