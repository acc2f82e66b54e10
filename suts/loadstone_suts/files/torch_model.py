"""Defines the `torchscript` plugin, which runs a saved PyTorch program."""

from functools import cached_property
from typing import TYPE_CHECKING

from pydantic import Field

from loadstone import InputError, Placement, Tensor, require
from loadstone_suts.files.base import FileModel, FileOptions
from loadstone_suts.files.interface import Interface
from loadstone_suts.runtimes.devices import find_devices
from loadstone_suts.runtimes.network import Forward

if TYPE_CHECKING:
    from loadstone_suts.files.torch_programs import Program


class TorchOptions(FileOptions):
    inputs: dict[str, Tensor] = Field(default_factory=dict)
    """Each argument, by name or else in order, with one item's `shape` and `dtype`. TorchScript holds only names."""


class TorchScript(FileModel):
    """A TorchScript file or a torch.export archive. Either is code, so load only those that you trust."""

    Options = TorchOptions
    options: TorchOptions

    def read_interface(self) -> Interface:
        if not self.options.inputs:
            return self._program.interface
        chosen: int | str = self.options.batch_axis
        leading = () if chosen == "none" else (-1,)
        declared = self.options.inputs.items()
        return Interface(
            inputs={name: Tensor(shape=leading + item.shape, dtype=item.dtype) for name, item in declared},
            outputs={},
            axis_names={name: ("batch",) * len(leading) + ("",) * len(item.shape) for name, item in declared},
        )

    def find_devices(self) -> tuple[str, ...]:
        require("models", "torch")
        return find_devices(self.options.device)

    def load(self) -> None:
        needed, declared = list(self._program.interface.inputs), list(self.options.inputs)
        names = {*needed, *self._program.interface.optional}
        by_name = set(declared) <= names
        if declared and (not set(needed) <= set(declared) if by_name else len(declared) < len(needed)):
            raise InputError(f"model.inputs lists {declared}, but {self.options.path} takes {needed}. List each.")
        self._forwards = {device: self._program.load_on(device, declared) for device in self._devices}

    def open(self, placement: Placement) -> Forward:
        from loadstone_suts.runtimes.torch_devices import set_up_thread

        set_up_thread(placement)
        return self._forwards[placement.device]

    @cached_property
    def _program(self) -> "Program":
        require("models", "torch")
        from loadstone_suts.files.torch_archives import read_program

        try:
            return read_program(self.options.path)
        except InputError:
            raise
        except Exception as error:
            raise self.not_a_model("TorchScript file or torch.export archive", error) from error
