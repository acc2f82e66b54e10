"""Runs any task's network on ONNX Runtime. Each export and quantisation is checked when it is built, then cached.

PyTorch and the quantiser are imported only to build, because they take seconds to load.
"""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from loadstone import Arrays, InputError, Placement, cached
from loadstone_suts.runtimes.network import Calibration, Forward, Network, Probes, Settings, StartInstance
from loadstone_suts.runtimes.onnx_sessions import SharedSession, open_session

_log = logging.getLogger("loadstone")

_TITLE = "ONNX Runtime"
_FILE = "model.onnx"
# Raise this when the export or the quantisation changes, so that older files are not reused.
_CACHE_VERSION = 1
_FILES_TO_CHECK = 8


def load(network: Network, settings: Settings) -> StartInstance:
    file = quantised_file(network) if settings.precision == "int8" else exported_file(network)
    session = SharedSession(file, provider=settings.provider)
    if settings.provider:
        forward = session.instance(Placement("cpu", threads=1, instances=1))
        check_against_export(network, settings.provider, settings.precision, forward)
    return session.instance


def exported_file(network: Network) -> Path:
    """Returns the network as a checked ONNX file in fp32."""
    key = [network.digest, *network.export_settings, _CACHE_VERSION]
    return cached(f"{network.cache_name}-onnx", key, partial(_export, network), ["torch", "transformers"]) / _FILE


def quantised_file(network: Network) -> Path:
    source = exported_file(network)
    key: list[object] = [source.parent.name]
    libraries = ["onnx", "onnxruntime"]
    if calibration := network.calibration:
        key += [calibration.settings, calibration.files]
        libraries += calibration.libraries
        build = partial(_quantise_statically, network, calibration, source)
    else:
        build = partial(_quantise_dynamically, network, source)
    return cached(f"{network.cache_name}-int8", [*key, _CACHE_VERSION], build, libraries) / _FILE


def check_against_export(network: Network, runtime: str, precision: str, forward: Forward) -> None:
    """Raises InputError unless `forward` agrees with the export in fp32."""
    export = open_session(exported_file(network))
    _compare(network, runtime, precision, export, forward, _batches_to_check(network, precision))


def _compare(
    network: Network, runtime: str, precision: str, plain: Forward, other: Forward, batches: Sequence[Arrays]
) -> None:
    expected = _joined_outputs(plain, batches)
    try:
        actual = _joined_outputs(other, batches)
    except Exception as error:
        reason = " ".join(str(error).split())[-200:]
        raise InputError(
            f"{network.checkpoint.name} fails on {runtime} for some lengths ({reason}). Set model.runtime: torch."
        ) from error
    network.require_agreement(runtime, precision, expected, actual)


def _batches_to_check(network: Network, precision: str) -> Sequence[Arrays]:
    if precision == "int8" and (calibration := network.calibration):
        return [calibration.read(calibration.files[:_FILES_TO_CHECK])]
    probes = network.probes()
    return probes.alone or [_unpadded(probes) if precision == "int8" else probes.to_check]


def _joined_outputs(forward: Forward, batches: Sequence[Arrays]) -> Arrays:
    outputs = list(map(forward, batches))
    return {name: np.concatenate([each[name] for each in outputs], axis=None) for name in outputs[0]}


def _unpadded(probes: Probes) -> Arrays:
    return {name: array[-1:] for name, array in probes.to_export.items()}


def _export(network: Network, folder: Path) -> None:
    from loadstone_suts.runtimes.onnx_export import export

    probes = network.probes()
    original = export(network, probes, folder / _FILE)
    batches = [probes.to_check, *probes.alone]
    _compare(network, _TITLE, "fp32", original, open_session(folder / _FILE), batches)


def _quantise_dynamically(network: Network, source: Path, folder: Path) -> None:
    _log.info("Quantising %s to int8. This happens once.", network.checkpoint.name)
    from loadstone_suts.runtimes.onnx_int8 import write_dynamic_int8

    write_dynamic_int8(source, folder / _FILE, _unpadded(network.probes()))
    check_against_export(network, _TITLE, "int8", open_session(folder / _FILE))


def _quantise_statically(network: Network, calibration: Calibration, source: Path, folder: Path) -> None:
    _log.info("Quantising the model to int8 on %d %s. This happens once.", len(calibration.files), calibration.noun)
    from loadstone_suts.runtimes.onnx_int8 import write_static_int8

    write_static_int8(source, folder / _FILE, (calibration.read([file]) for file in calibration.files))
    check_against_export(network, _TITLE, "int8", open_session(folder / _FILE))
