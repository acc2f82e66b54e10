"""Opens PyTorch's two kinds of saved program."""

import warnings
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export.passes import move_to_device_pass
from torch.utils import _pytree as pytree

from loadstone import Arrays, RunError, Tensor
from loadstone_suts.files.base import Interface
from loadstone_suts.runtimes.network import Forward
from loadstone_suts.runtimes.torch_devices import copy_in, read_out


class Program(ABC):
    interface: Interface

    @abstractmethod
    def _callable(self, device: str) -> Callable[[list[torch.Tensor]], Any]: ...

    def load_on(self, device: str, inputs: Sequence[str]) -> Forward:
        with warnings.catch_warnings(action="ignore"):
            call = self._callable(device)

        def forward(batch: Arrays) -> Arrays:
            with torch.inference_mode():
                tensors = copy_in(batch, device)
                result = call([tensors[name] for name in inputs])
                return {name: read_out(tensor) for name, tensor in _named(result, "")}

        return forward


def read_program(path: Path) -> Program:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    with warnings.catch_warnings(action="ignore"):
        if any(name.endswith("/constants.pkl") for name in names):
            return _Scripted(path)
        if any(name.endswith(("archive_format", "serialized_exported_program.json")) for name in names):
            return _Exported(path)
    raise ValueError("it may hold only weights, from torch.save; use torch.jit.save or torch.export.save")


class _Scripted(Program):
    def __init__(self, path: Path) -> None:
        self._path = path
        arguments = torch.jit.load(path, map_location="cpu").forward.schema.arguments[1:]
        required = [argument for argument in arguments if not argument.has_default_value()]
        for argument in required:
            if str(argument.type) not in ("Tensor", "Optional[Tensor]"):
                raise ValueError(f"its argument {argument.name} is not a tensor")
        self.interface = Interface(dict.fromkeys(argument.name for argument in required), {})

    def _callable(self, device: str) -> Callable[[list[torch.Tensor]], Any]:
        module = torch.jit.load(self._path, map_location=device).eval()

        def call(tensors: list[torch.Tensor]) -> Any:
            try:
                return module(*tensors)
            except RuntimeError as error:
                given = ", ".join(f"{tensor.dtype} {list(tensor.shape)}" for tensor in tensors)
                cause = str(error).strip().splitlines()[-1]
                raise RunError(f"{cause}. It was given {given}; model.inputs sets types and shapes") from error

        return call


class _Exported(Program):
    def __init__(self, path: Path) -> None:
        self._path = path
        program = self._load()
        values = {node.name: node.meta.get("val") for node in program.graph.nodes}
        self._examples = [values[str(name)] for name in program.graph_signature.user_inputs]
        results = [values.get(str(name)) for name in program.graph_signature.user_outputs]
        outputs = _named(pytree.tree_unflatten(results, program.call_spec.out_spec), "")
        first_axes = [value.shape[0] for value in self._examples if value.ndim]
        dynamic = [size for size in first_axes if isinstance(size, torch.SymInt)]
        most = min((float(program.range_constraints[size.node.expr].upper) for size in dynamic), default=float("inf"))
        self.interface = Interface(
            {str(name): _tensor(values[str(name)]) for name in program.graph_signature.user_inputs},
            {name: _tensor(value) for name, value in outputs},
            batch_limit=int(most) if most < 2**31 else None,
        )

    def _load(self) -> Any:
        with self._path.open("rb") as file:
            return torch.export.load(file)

    def _callable(self, device: str) -> Callable[[list[torch.Tensor]], Any]:
        program = move_to_device_pass(self._load(), device)
        module, dtypes = program.module(), [value.dtype for value in self._examples]

        def call(tensors: list[torch.Tensor]) -> Any:
            typed = [tensor.to(dtype) for tensor, dtype in zip(tensors, dtypes, strict=True)]
            positional, keywords = pytree.tree_unflatten(typed, program.call_spec.in_spec)
            return module(*positional, **keywords)

        return call


def _tensor(value: torch.Tensor) -> Tensor:
    dtype = str(value.dtype).removeprefix("torch.").replace("bfloat16", "float32")
    return Tensor(shape=tuple(size if type(size) is int else -1 for size in value.shape), dtype=dtype)


def _named(result: Any, name: str) -> Iterator[tuple[str, torch.Tensor]]:
    """Names a result's tensors: `output` if there is one, `output_0` onwards in a tuple, and by key in a dict."""
    if isinstance(result, torch.Tensor):
        yield name or "output", result
    elif isinstance(result, Mapping) or hasattr(result, "_asdict"):
        fields = result if isinstance(result, Mapping) else result._asdict()
        for key, value in fields.items():
            yield from _named(value, f"{name}_{key}" if name else str(key))
    elif isinstance(result, tuple | list):
        for number, value in enumerate(result):
            yield from _named(value, f"{name or 'output'}_{number}")
