"""Runs a function, an estimator or a torch.nn.Module that the calling program gave as its model."""

import inspect
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from loadstone import Arrays, Description, InputFile, Model, Options, fingerprint

# Calls the function on a batch, in one of the ways that it may expect.
_Call: TypeAlias = Callable[[Arrays], Any]


class ProgramOptions(Options):
    path: InputFile
    """The pickled object. Loading a pickle runs its code."""


class Program(Model):
    """A function, an estimator or a torch.nn.Module. The Python API chooses this kind when it is given one."""

    Options = ProgramOptions
    options: ProgramOptions

    def describe(self) -> Description:
        return Description(name=self.options.path.stem)

    def load(self) -> None:
        target = pickle.loads(self.options.path.read_bytes())
        if isinstance(target, type):
            target = target()
        self._call: _Call | None = None
        torch = sys.modules.get("torch")
        if torch and isinstance(target, torch.nn.Module):
            self._function, self._parameters = _on_arrays(target.eval()), _parameters_of(target.forward)
        else:
            self._function = getattr(target, "predict", target)
            self._parameters = _parameters_of(self._function)

    def fingerprint(self) -> str:
        return fingerprint(self.options.path)

    def predict(self, batch: Arrays) -> Arrays:
        return _named(self._call(batch) if self._call else self._find_call(batch))

    def _find_call(self, batch: Arrays) -> Any:
        """Try each way of calling, and keep the first that works. If none does, raise the likeliest one's error."""
        errors = []
        for call in self._calls(batch):
            try:
                outputs = call({name: array.copy() for name, array in batch.items()})
                _check_rows(outputs, len(next(iter(batch.values()))))
            except Exception as error:
                errors.append(error)
            else:
                self._call = call
                return outputs
        raise errors[0]

    def _calls(self, batch: Arrays) -> Iterator[_Call]:
        function = self._function
        if named := [name for name in batch if name in self._parameters]:
            yield lambda batch: function(**{name: _argument(batch[name]) for name in named})
        yield lambda batch: function(*map(_argument, batch.values()))
        yield function
        if len(batch) > 1:
            yield lambda batch: function(np.column_stack(list(batch.values())))


def _parameters_of(function: Callable[..., Any]) -> list[str]:
    # Some built-in functions do not say.
    with suppress(TypeError, ValueError):
        return list(inspect.signature(function).parameters)
    return []


def _argument(array: NDArray[Any]) -> Any:
    """Give text as a list of strings, which is what tokenizers and pipelines take."""
    with suppress(UnicodeDecodeError):
        if array.dtype.hasobject and array.ndim == 1:
            return [value.decode() for value in array]
    return array


def _check_rows(outputs: Any, items: int) -> None:
    for name, array in _named(outputs).items():
        if array.shape[:1] != (items,):
            raise ValueError(
                f"the output '{name}' has the shape {list(array.shape)}, and needs a row for each of {items}"
            )


def _named(outputs: Any) -> Arrays:
    if isinstance(outputs, tuple):
        outputs = {f"output_{number}": output for number, output in enumerate(outputs)}
    elif not isinstance(outputs, Mapping):
        outputs = {"output": outputs}
    return {str(name): _as_array(output) for name, output in outputs.items()}


def _as_array(output: Any) -> NDArray[Any]:
    if hasattr(output, "detach"):
        # NumPy has no bfloat16.
        output = (output.float() if str(output.dtype) == "torch.bfloat16" else output).detach().cpu()
    array = np.asarray(output)
    if array.dtype.kind == "U" or (array.dtype.hasobject and all(isinstance(value, str) for value in array.flat)):
        return np.char.encode(array.astype(str)).astype(object)
    return array


def _on_arrays(module: Any) -> Callable[..., Any]:
    """Make a module take arrays, which go to its device and, if they are floats, to its precision."""
    import torch

    weight = next((each for each in module.parameters() if each.is_floating_point()), torch.zeros(()))

    def tensor(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: tensor(inner) for name, inner in value.items()}
        if not isinstance(value, np.ndarray) or value.dtype.hasobject:
            return value
        return torch.from_numpy(value).to(weight.device, weight.dtype if value.dtype.kind == "f" else None)

    def forward(*arguments: Any, **named: Any) -> Any:
        with torch.inference_mode():
            return module(*map(tensor, arguments), **tensor(named))

    return forward
