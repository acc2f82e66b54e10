"""Calls a torch.export archive, and reads its constants, ranges and tied axes."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.export.passes import move_to_device_pass
from torch.utils import _pytree as pytree

from loadstone import Tensor
from loadstone_suts.files.interface import Interface
from loadstone_suts.files.torch_programs import Call, Program, named_tensors

# PyTorch records 2 as the least for an axis with no minimum, and runs shorter ones all the same.
_UNBOUNDED_LEAST = 2


class Exported(Program):
    def __init__(self, path: Path) -> None:
        self._path = path
        program = self._load()
        values = {node.name: node.meta.get("val") for node in program.graph.nodes}
        specs = program.graph_signature.input_specs
        self._arguments = [spec.arg for spec in specs if spec.kind == InputKind.USER_INPUT]
        self._examples = {
            argument.name: values[argument.name]
            for argument in self._arguments
            if not isinstance(argument, ConstantArgument)
        }
        results = [values.get(str(name)) for name in program.graph_signature.user_outputs]
        outputs = named_tensors(pytree.tree_unflatten(results, program.call_spec.out_spec))
        ranges = {str(symbol): _range(bounds) for symbol, bounds in program.range_constraints.items()}
        axis_names = {name: tuple(map(_axis_name, _shape(value))) for name, value in self._examples.items()}
        most = min(
            (ranges[names[0]][1] for names in axis_names.values() if names[:1] and names[0] in ranges), default=None
        )
        self.interface = Interface(
            inputs={name: _tensor(value) for name, value in self._examples.items()},
            outputs={name: _tensor(value) for name, value in outputs},
            axis_names=axis_names,
            axis_ranges=ranges,
            vocabularies=_vocabularies(program.graph),
            batch_limit=most if most and most < 2**31 else None,
        )

    def open_call(self, device: str, declared: Sequence[str]) -> Call:
        program = move_to_device_pass(self._load(), device)
        module, names = program.module(), list(self._examples)
        # Declared names that are not the arguments' own stand for them in order.
        sources = dict(zip(names, names if set(declared) <= set(names) else declared, strict=False))

        def value_of(argument: Any, inputs: Mapping[str, Any]) -> Any:
            if isinstance(argument, ConstantArgument):
                return argument.value
            given, example = inputs[sources[argument.name]], self._examples[argument.name]
            return given.to(example.dtype) if isinstance(example, torch.Tensor) else given.item()

        def call(inputs: Mapping[str, Any]) -> Any:
            values = [value_of(argument, inputs) for argument in self._arguments]
            positional, keywords = pytree.tree_unflatten(values, program.call_spec.in_spec)
            return module(*positional, **keywords)

        return call

    def _load(self) -> Any:
        with self._path.open("rb") as file:
            return torch.export.load(file)


def _shape(value: Any) -> tuple[Any, ...]:
    return tuple(value.shape) if isinstance(value, torch.Tensor) else ()


def _axis_name(size: Any) -> str:
    return str(size.node.expr) if isinstance(size, torch.SymInt) else ""


def _range(bounds: Any) -> tuple[int, int]:
    least, most = (int(min(max(float(bound), 0), sys.maxsize)) for bound in (bounds.lower, bounds.upper))
    return least if least > _UNBOUNDED_LEAST else 1, most


def _tensor(value: Any) -> Tensor:
    if not isinstance(value, torch.Tensor):
        return Tensor(dtype="int64")
    dtype = str(value.dtype).removeprefix("torch.").replace("bfloat16", "float32")
    return Tensor(shape=tuple(size if type(size) is int and size else -1 for size in value.shape), dtype=dtype)


def _vocabularies(graph: Any) -> dict[str, int]:
    rows: dict[str, int] = {}
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.embedding.default):
        table, ids = node.args[:2]
        while ids.op == "call_function" and ids.target in (torch.ops.aten.view.default, torch.ops.aten.reshape.default):
            ids = ids.args[0]
        if ids.op == "placeholder" and type(size := table.meta["val"].shape[0]) is int:
            rows[ids.name] = min(size, rows.get(ids.name, size))
    return rows
