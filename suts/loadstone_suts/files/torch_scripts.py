"""Calls a TorchScript file, building each argument from the inputs that are named after it."""

from collections.abc import Mapping, Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import torch

from loadstone import InputError, RunError
from loadstone_suts.files.interface import Interface
from loadstone_suts.files.torch_programs import Call, Program

_SCALARS = {"IntType": int, "FloatType": float, "BoolType": bool}


class Scripted(Program):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._arguments = torch.jit.load(path, map_location="cpu").forward.schema.arguments[1:]
        required = [argument for argument in self._arguments if not _is_optional(argument)]
        kinds = {_inner(argument.type).kind() for argument in required}
        if kinds & {"DictType", "ListType", "TupleType"}:
            # The file does not say what these hold, so the data's arrays go in under whatever names they have.
            self.interface = Interface({}, {}, may_batch=not kinds & {"ListType", "StringType", *_SCALARS})
            return
        self.interface = Interface(
            inputs=dict.fromkeys(argument.name for argument in required),
            optional=dict.fromkeys(argument.name for argument in self._arguments if _is_optional(argument)),
            outputs={},
            may_batch=kinds <= {"TensorType"},
        )

    def open_call(self, device: str, declared: Sequence[str]) -> Call:
        module = torch.jit.load(self._path, map_location=device).eval()
        names = [argument.name for argument in self._arguments]
        # Declared names that are not the arguments' own stand for them in order.
        in_order = self.interface.inputs and not set(declared) <= set(names)
        sources = dict(zip(names, declared, strict=False)) if in_order else {name: name for name in names}
        builders = [(argument, sources.get(argument.name, "")) for argument in self._arguments]

        def call(inputs: Mapping[str, Any]) -> Any:
            keywords = {}
            for argument, source in builders:
                value = _build(_inner(argument.type), source, inputs, names)
                if value is None and not _is_optional(argument):
                    raise InputError(f"the model needs '{source}' as {argument.type}, but got {list(inputs)}")
                if value is not None or not argument.has_default_value():
                    keywords[argument.name] = value
            try:
                return module(**keywords)
            except (RuntimeError, torch.jit.Error) as error:
                given = ", ".join(f"{value.dtype} {list(value.shape)}" for value in inputs.values())
                cause = str(error).strip().splitlines()[-1]
                raise RunError(
                    f"{cause}. It was given {given}. The file has no types or shapes, so Loadstone may have guessed "
                    "them wrongly; dataset.inputs sets them"
                ) from error

        return call


def _is_optional(argument: Any) -> bool:
    return bool(argument.has_default_value() or argument.type.kind() == "OptionalType")


def _inner(kind: Any) -> Any:
    return kind.getElementType() if kind.kind() == "OptionalType" else kind


def _build(kind: Any, name: str, inputs: Mapping[str, Any], arguments: Sequence[str]) -> Any:
    """Returns a value of this TorchScript type, or None if the inputs hold none."""
    if name in inputs:
        return _convert(kind, inputs[name])
    match kind.kind():
        case "DictType":
            entries = {key.removeprefix(f"{name}_"): value for key, value in inputs.items() if key not in arguments}
            return {key: _convert(kind.getValueType(), value) for key, value in entries.items()} or None
        case "ListType":
            built = (_build(kind.getElementType(), f"{name}_{number}", inputs, [*inputs]) for number in count())
            return list(takewhile(lambda entry: entry is not None, built)) or None
        case "TupleType":
            parts = [_build(part, f"{name}_{number}", inputs, arguments) for number, part in enumerate(kind.elements())]
            return None if any(part is None for part in parts) else tuple(parts)
    return None


def _convert(kind: Any, array: Any) -> Any:
    match kind.kind():
        case "ListType":
            return [_convert(kind.getElementType(), array[row, ...]) for row in range(len(array))]
        case "StringType":
            return array.item().decode()
        case scalar if scalar in _SCALARS:
            return _SCALARS[scalar](array.item())
    return array
