"""Makes one vector from a text's hidden states, by the steps that a sentence-transformers checkpoint lists."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from loadstone import Checkpoint, InputError

Step: TypeAlias = Callable[[NDArray[Any]], NDArray[Any]]

# Each takes a row for each token. Where a checkpoint has several, it joins their vectors in this order.
_POOLINGS: dict[str, Step] = {
    "cls": lambda states: states[0],
    "max": lambda states: states.max(axis=0),
    "mean": lambda states: states.mean(axis=0),
    "mean_sqrt_len_tokens": lambda states: states.sum(axis=0) / np.sqrt(len(states)),
    "weightedmean": lambda states: np.average(states, axis=0, weights=np.arange(1, len(states) + 1)),
    "lasttoken": lambda states: states[-1],
}
# Older checkpoints have a flag for each.
_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS: dict[str, Step] = {"Identity": lambda vectors: vectors, "Tanh": np.tanh}


@dataclass(frozen=True)
class Pooling:
    modes: tuple[str, ...]
    # What follows, in order: `Normalize` or `Dense`, each with its folder.
    later: tuple[tuple[str, str], ...] = ()
    includes_prompt: bool = True

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Self | None:
        """Returns None for a checkpoint that does not say how it pools."""
        try:
            modules = [(each["type"].rpartition(".")[2], each["path"]) for each in checkpoint.json_list("modules.json")]
        except (KeyError, TypeError, AttributeError):
            raise InputError(f"the modules.json of {checkpoint.name} is damaged. Save the checkpoint again.") from None
        if not modules:
            return None
        kinds = [kind for kind, _ in modules]
        if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= {"Dense", "Normalize"}:
            raise InputError(
                f"{checkpoint.name} has the modules {kinds}. An embedder runs Transformer and Pooling, then any Dense "
                "and Normalize. Choose another checkpoint, or write a plugin."
            )
        filename = f"{modules[1][1]}/config.json"
        settings = checkpoint.json(filename)
        stated = settings.get("pooling_mode") or [mode for flag, mode in _FLAGS.items() if settings.get(flag)]
        modes = (stated,) if isinstance(stated, str) else tuple(stated)
        if not modes or not set(modes) <= _POOLINGS.keys():
            raise InputError(
                f"the {filename} of {checkpoint.name} is missing, or names no pooling among {list(_POOLINGS)}. "
                "Save the checkpoint again."
            )
        return cls(modes, tuple(modules[2:]), settings.get("include_prompt", True))

    def load(self, checkpoint: Checkpoint) -> Step:
        """Returns the function from one text's hidden states to its embedding."""
        steps = [_dense(checkpoint, folder) if kind == "Dense" else _normalise for kind, folder in self.later]

        def embed(states: NDArray[Any]) -> NDArray[Any]:
            vector = np.concatenate([_POOLINGS[mode](states) for mode in self.modes], dtype=np.float32)
            for step in steps:
                vector = step(vector)
            return vector

        return embed


def _normalise(vector: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(vector / max(float(np.linalg.norm(vector)), 1e-12))


def _dense(checkpoint: Checkpoint, folder: str) -> Step:
    from safetensors.numpy import load_file

    activation = checkpoint.json(f"{folder}/config.json").get("activation_function", "").rpartition(".")[2]
    file = checkpoint.file(f"{folder}/model.safetensors")
    if file is None or activation not in _ACTIVATIONS:
        raise InputError(
            f"the module {folder} of {checkpoint.name} needs a model.safetensors, and one of the activations "
            f"{list(_ACTIVATIONS)}. Save the checkpoint again with a recent sentence-transformers."
        )
    weights = {name: array.astype(np.float32) for name, array in load_file(file).items()}
    return lambda vector: _ACTIVATIONS[activation](weights["linear.weight"] @ vector + weights.get("linear.bias", 0))
