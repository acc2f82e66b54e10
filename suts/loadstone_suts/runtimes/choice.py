"""Lists the runtimes, and chooses one and its devices from a model's options."""

from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec

from loadstone import InputError, require
from loadstone_suts.runtimes.devices import CPU, find_devices
from loadstone_suts.runtimes.network import Forward, Network, Settings, StartInstance
from loadstone_suts.runtimes.race import fastest


@dataclass(frozen=True)
class Runtime:
    """Says what a runtime can do, and where its code is."""

    # The value of `model.runtime`, and what a message calls it.
    name: str
    title: str
    # The module in this package whose `load(network, settings)` returns a StartInstance.
    module: str
    precisions: tuple[str, ...]
    on_gpus: bool
    # What it needs besides PyTorch and transformers, and the extra that installs them.
    libraries: tuple[str, ...] = ()
    extra: str = "models"
    # The fields of Settings that only it has.
    own_options: tuple[str, ...] = ()

    def load(self, network: Network, settings: Settings) -> StartInstance:
        start = self.load_network(network, settings)
        if network.decoding is None:
            return start
        from loadstone_suts.runtimes.decoding import with_decoder

        return with_decoder(network, settings, start)

    def load_network(self, network: Network, settings: Settings) -> StartInstance:
        """Leaves out any decoder, which is the same under every runtime."""
        start: StartInstance = import_module(f"{__package__}.{self.module}").load(network, settings)
        return start


_ONNX = ("onnx", "onnxruntime")
# Of those that suit, `auto` takes the first, unless another is clearly faster.
RUNTIMES = [
    Runtime("onnx", "ONNX Runtime", "onnx_runtime", ("fp32", "int8"), False, _ONNX, own_options=("provider",)),
    Runtime(
        "torch",
        "PyTorch",
        "pytorch",
        ("fp32", "fp16", "bf16"),
        True,
        own_options=("compile", "cuda_graphs", "pixel_bytes"),
    ),
    Runtime(
        "openvino", "OpenVINO", "openvino_runtime", ("fp32", "bf16", "int8"), False, (*_ONNX, "openvino"), "openvino"
    ),
]


def suitable_runtimes(name: str, device: str, asked: Settings) -> tuple[list[Runtime], Settings]:
    """Returns the runtimes that these options leave, and the settings with their devices. Imports no runtime."""
    require("models", "torch", "transformers")
    named, precision = _named_runtime(name, asked), asked.precision
    devices = _choose_devices(named, device, precision)
    if named and precision not in named.precisions:
        raise InputError(
            f"model.precision is {precision}, but the {named.name} runtime has {', '.join(named.precisions)}. "
            "Set model.runtime: auto."
        )
    able = [runtime for runtime in RUNTIMES if precision in runtime.precisions and (runtime.on_gpus or devices == CPU)]
    suitable = [named] if named else able
    installed = [runtime for runtime in suitable if all(map(find_spec, runtime.libraries))]
    if not installed:
        require(suitable[0].extra, *suitable[0].libraries)
    return installed, replace(asked, devices=devices)


def choose_runtime(runtimes: list[Runtime], network: Network, settings: Settings) -> Runtime:
    if len(runtimes) == 1:
        return runtimes[0]
    loaders = {runtime.name: partial(runtime.load_network, network, settings) for runtime in runtimes}
    libraries = ["torch", "transformers", *(library for runtime in runtimes for library in runtime.libraries)]
    chosen = fastest(network, settings.precision, loaders, libraries)
    return next(runtime for runtime in runtimes if runtime.name == chosen)


def plain_pass(network: Network) -> Forward:
    """Returns the checkpoint as transformers runs it, on the CPU in fp32."""
    from loadstone_suts.runtimes import pytorch

    module = pytorch.read_network(network, "fp32")
    return lambda batch: pytorch.run(network, module, batch, "cpu")


def _named_runtime(name: str, asked: Settings) -> Runtime | None:
    """An option that only one runtime has names it too."""
    for runtime in RUNTIMES:
        if given := [option for option in runtime.own_options if getattr(asked, option)]:
            if name not in ("auto", runtime.name):
                raise InputError(f"model.{given[0]} is for {runtime.title}, but the runtime is {name}. Remove one.")
            name = runtime.name
    return next((runtime for runtime in RUNTIMES if runtime.name == name), None)


def _choose_devices(named: Runtime | None, device: str, precision: str) -> tuple[str, ...]:
    runtime_allows_gpus = named is None or named.on_gpus
    precision_allows_gpus = any(precision in runtime.precisions for runtime in RUNTIMES if runtime.on_gpus)
    if runtime_allows_gpus and precision_allows_gpus:
        return find_devices(device)
    if device.startswith("cuda"):
        cpu_only = ", ".join(runtime.title for runtime in RUNTIMES if not runtime.on_gpus)
        raise InputError(
            f"model.device is {device}, but {cpu_only} and int8 run only on the CPU. "
            "Set model.runtime: torch and model.precision: fp16, or model.device: cpu."
        )
    return CPU
