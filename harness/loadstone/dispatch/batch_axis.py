"""Applies the user's word on whether the first axis of another server's tensors counts items."""

from collections.abc import Callable

from loadstone.sdk.errors import InputError
from loadstone.sdk.signature import Signature, Tensor


def could_batch(signature: Signature) -> bool:
    """Says whether a signature with no batch axis leaves the first axis of every tensor open."""
    tensors = [*signature.all_inputs.values(), *signature.outputs.values()]
    return not signature.batched and all(tensor.shape[:1] == (-1,) for tensor in tensors if tensor)


def with_batch_axis(signature: Signature) -> Signature:
    if signature.batched:
        return signature
    if not could_batch(signature):
        raise InputError(
            "its metadata fixes the first axis of a tensor, so that counts no items. Remove nodes.batch_axis."
        )
    return _reshaped(signature, lambda shape: shape[1:], batched=True)


def without_batch_axis(signature: Signature) -> Signature:
    return _reshaped(signature, lambda shape: (-1, *shape), batched=False) if signature.batched else signature


def _reshaped(
    signature: Signature, change: Callable[[tuple[int, ...]], tuple[int, ...]], *, batched: bool
) -> Signature:
    def changed(tensors: dict[str, Tensor | None]) -> dict[str, Tensor | None]:
        return {
            name: Tensor(shape=change(tensor.shape), dtype=tensor.dtype) if tensor else None
            for name, tensor in tensors.items()
        }

    sides = {"inputs": signature.inputs, "optional": signature.optional, "outputs": signature.outputs}
    return signature.model_copy(update={side: changed(sides[side]) for side in sides} | {"batched": batched})
