"""Reads what an ONNX graph says of its inputs, outputs and weights."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto

from loadstone import InputError, Tensor
from loadstone_suts.files.interface import Interface

_TRAVELS_AS = {TensorProto.STRING: "bytes", TensorProto.BFLOAT16: "float32"}
# These pass ids on unchanged.
_RESHAPING = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def read_graph(model: Any, path: Path) -> Interface:
    graph, parts = model.graph, list(_parts(model))
    weights = {tensor.name: tensor for tensor in graph.initializer}
    # An input that is also a weight has that weight for its default. Before IR 4 every weight had to be listed so.
    defaulted = [value for value in graph.input if value.name in weights and model.ir_version >= 4]
    inputs = [value for value in graph.input if value.name not in weights]
    needed = [value for value in inputs if not value.type.HasField("optional_type")]
    optional = [value for value in inputs if value.type.HasField("optional_type")]
    containers = [value.name for value in graph.output if _is_container(value)]
    locations = {
        entry.value
        for part in parts
        if isinstance(part, TensorProto)
        for entry in part.external_data
        if entry.key == "location"
    }
    # Dynamic int8 scales by the whole batch, which would let batch mates change an output.
    dynamic_int8 = any(
        isinstance(part, onnx.NodeProto) and part.op_type.startswith("DynamicQuantize") for part in parts
    )
    return Interface(
        inputs={value.name: _input(value, path) for value in needed},
        optional={value.name: _input(value, path) for value in optional + defaulted},
        outputs={value.name: None if _is_container(value) else _tensor(value, path) for value in graph.output},
        spare_outputs=tuple(containers) if len(containers) < len(graph.output) else (),
        axis_names={value.name: _axis_names(value) for value in inputs},
        vocabularies=_vocabularies(graph, weights),
        may_batch=not any(map(_is_container, inputs)),
        batch_limit=1 if dynamic_int8 else None,
        weight_files=sorted(path.parent / location for location in locations),
    )


def _unwrapped(value: Any) -> Any:
    return value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type


def _is_container(value: Any) -> bool:
    return _unwrapped(value).WhichOneof("value") in ("sequence_type", "map_type")


def _declared(value: Any) -> Any:
    """Returns the type of the value's tensor, or of each tensor in its sequence."""
    kind = _unwrapped(value)
    return (kind.sequence_type.elem_type if kind.HasField("sequence_type") else kind).tensor_type


def _input(value: Any, path: Path) -> Tensor | None:
    tensor = _tensor(value, path)
    # A sequence's tensors lie along a first axis.
    return Tensor(shape=(-1, *tensor.shape), dtype=tensor.dtype) if tensor and _is_container(value) else tensor


def _tensor(value: Any, path: Path) -> Tensor | None:
    declared = _declared(value)
    try:
        dtype = _TRAVELS_AS.get(declared.elem_type) or onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type).name
        shape = tuple(axis.dim_value if axis.dim_value > 0 else -1 for axis in declared.shape.dim)
        tensor = Tensor(shape=shape, dtype=dtype)
    except (KeyError, ValueError) as error:
        raise InputError(
            f"{path}: '{value.name}' is not an array of booleans, integers, strings or floats of 16 bits or more. "
            "Export the model with one of those types there."
        ) from error
    return tensor if declared.HasField("shape") else None


def _axis_names(value: Any) -> tuple[str, ...]:
    names = tuple(axis.dim_param for axis in _declared(value).shape.dim)
    return ("", *names) if _is_container(value) else names


def _vocabularies(graph: Any, weights: dict[str, Any]) -> dict[str, int]:
    """Finds the inputs that pick rows of a weight, and the fewest rows that each picks from."""
    origins = {value.name: value.name for value in graph.input if value.name not in weights}
    rows: dict[str, int] = {}
    for node in graph.node:
        if node.op_type in _RESHAPING and node.input[0] in origins:
            origins[node.output[0]] = origins[node.input[0]]
        elif node.op_type == "Gather" and node.input[0] in weights and node.input[1] in origins:
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
            name, size = origins[node.input[1]], weights[node.input[0]].dims[axis]
            rows[name] = min(size, rows.get(name, size))
    return rows


def _parts(message: Any) -> Iterator[Any]:
    """Yields every message within this one. Tensors also lie in attributes, subgraphs, functions and sparse tensors."""
    for field in message.DESCRIPTOR.fields:
        if field.message_type is None:
            continue
        value = getattr(message, field.name)
        if hasattr(value, "DESCRIPTOR"):
            value = [value] if message.HasField(field.name) else []
        for part in value:
            yield part
            yield from _parts(part)
