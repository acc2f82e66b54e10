"""Runs any task's network on OpenVINO, from its ONNX export. What it compiles is checked once against fp32."""

from functools import partial
from pathlib import Path

from loadstone import InputError, Placement, cached
from loadstone_suts.runtimes.network import Network, Settings, StartInstance
from loadstone_suts.runtimes.onnx_runtime import check_against_export, exported_file, quantised_file
from loadstone_suts.runtimes.openvino_models import TITLE, SharedModel, has_precision
from loadstone_suts.runtimes.race import processor_name


def load(network: Network, settings: Settings) -> StartInstance:
    precision = settings.precision
    if not has_precision(precision):
        raise InputError(f"model.precision is {precision}, which this CPU lacks. Set model.precision: fp32.")
    if precision == "int8" and network.calibration is None:
        raise InputError(
            f"int8 on {TITLE} needs data to calibrate on, which this kind of model does not take. "
            "Set model.runtime: onnx, or model.precision: bf16."
        )
    file = quantised_file(network) if precision == "int8" else exported_file(network)
    model = SharedModel(file, precision, network.outputs)
    key = [file.parent.name, precision, processor_name()]
    cached(f"{network.cache_name}-openvino", key, partial(_check, network, model, precision), ["openvino"])
    return model.instance


def _check(network: Network, model: SharedModel, precision: str, folder: Path) -> None:
    """The folder stays empty. That it exists says that the check passed."""
    check_against_export(network, TITLE, precision, model.instance(Placement("cpu", threads=1, instances=1)))
