"""Makes a signature of a KServe v2 model's metadata and, from Triton, its config."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

from loadstone.protocols.kserve_codec import DTYPES
from loadstone.sdk.errors import InputError
from loadstone.sdk.signature import Signature, Tensor


class NeedsReadyMadeError(InputError):
    """No request for this model can be made from arrays, but the user's own requests may suit it."""


class _TensorMetadata(TypedDict):
    name: str
    datatype: str
    # Proto JSON writes these numbers as text.
    shape: NotRequired[list[int | str]]


class _InputConfig(TypedDict, total=False):
    name: str
    optional: bool


class _Step(TypedDict):
    model_name: str


class _Ensemble(TypedDict, total=False):
    step: list[_Step]


class _TransactionPolicy(TypedDict, total=False):
    decoupled: bool


class ModelConfig(TypedDict, total=False):
    """Holds what is read of Triton's model config. It is empty for any other server."""

    name: str
    max_batch_size: int
    input: list[_InputConfig]
    sequence_batching: object
    ensemble_scheduling: _Ensemble
    model_transaction_policy: _TransactionPolicy


def read_signature(
    inputs: Sequence[_TensorMetadata], outputs: Sequence[_TensorMetadata], config: ModelConfig
) -> Signature:
    """Gives the model's signature. A tensor of a type that we lack is None in it."""
    # Metadata shows a batch axis and any other open one alike, so it decides only where there is no config.
    batched = all(_shape(tensor)[:1] == (-1,) for tensor in [*inputs, *outputs])
    if config and not config.get("max_batch_size"):
        batched = False
    optional = {entry.get("name") for entry in config.get("input", ()) if entry.get("optional")}

    def by_name(tensors: Sequence[_TensorMetadata]) -> dict[str, Tensor | None]:
        return {tensor["name"]: _tensor(tensor, batched=batched) for tensor in tensors}

    taken = by_name(inputs)
    return Signature(
        inputs={name: tensor for name, tensor in taken.items() if name not in optional},
        optional={name: tensor for name, tensor in taken.items() if name in optional and tensor},
        outputs=by_name(outputs),
        batched=batched,
    )


def refuse_unknown_types(
    signature: Signature, inputs: Sequence[_TensorMetadata], outputs: Sequence[_TensorMetadata]
) -> None:
    """Raises an error that names any tensor that is needed, and whose type cannot be carried."""
    for tensor in inputs:
        if tensor["name"] in signature.inputs and tensor["datatype"] not in DTYPES:
            raise NeedsReadyMadeError(
                f"its input '{tensor['name']}' is {tensor['datatype']}, which Loadstone cannot write. Serve the "
                "model with FP32 there, or send requests of your own with dataset.kind: requests."
            )
    readable = [tensor["name"] for tensor in outputs if tensor["datatype"] in DTYPES]
    for tensor in outputs:
        if tensor["name"] in signature.outputs and tensor["name"] not in readable:
            remedy = "Serve the model with FP32 there."
            if readable:
                remedy = f"Leave it out with nodes.outputs: [{', '.join(readable)}]."
            raise NeedsReadyMadeError(
                f"its output '{tensor['name']}' is {tensor['datatype']}, which Loadstone cannot read. {remedy}"
            )


def _tensor(tensor: _TensorMetadata, *, batched: bool) -> Tensor | None:
    if tensor["datatype"] not in DTYPES:
        return None
    return Tensor(shape=_shape(tensor)[1:] if batched else _shape(tensor), dtype=DTYPES[tensor["datatype"]])


def _shape(tensor: _TensorMetadata) -> tuple[int, ...]:
    return tuple(map(int, tensor.get("shape", ())))
