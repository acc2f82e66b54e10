"""Runs any task's network on ONNX Runtime. Each export and quantisation is checked when it is built, then cached.

PyTorch and the quantiser are imported only to build, because they take seconds to load.
"""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from loadstone import Arrays, cached
from loadstone_suts.runtimes.network import Calibration, Network, StartInstance
from loadstone_suts.runtimes.onnx_sessions import SharedSession, open_session

_log = logging.getLogger("loadstone")

_TITLE = "ONNX Runtime"
_FILE = "model.onnx"
# Raise this when the export or the quantisation changes, so that older files are not reused.
_CACHE_VERSION = 1
_FILES_TO_CHECK = 8


def load(network: Network, devices: Sequence[str], precision: str) -> StartInstance:
    file = exported_file(network)
    if precision == "int8":
        file = _quantised_file(network, file)
    return SharedSession(file).instance


def exported_file(network: Network) -> Path:
    """Returns the network as a checked ONNX file in fp32."""
    key = [network.digest, *network.export_settings, _CACHE_VERSION]
    return cached(f"{network.cache_name}-onnx", key, partial(_export, network), ["torch", "transformers"]) / _FILE


def _quantised_file(network: Network, source: Path) -> Path:
    key: list[object] = [source.parent.name]
    libraries = ["onnx", "onnxruntime"]
    if calibration := network.calibration:
        key += [calibration.settings, calibration.files]
        libraries += calibration.libraries
        build = partial(_quantise_statically, network, calibration, source)
    else:
        build = partial(_quantise_dynamically, network, source)
    return cached(f"{network.cache_name}-int8", [*key, _CACHE_VERSION], build, libraries) / _FILE


def _export(network: Network, folder: Path) -> None:
    from loadstone_suts.runtimes.onnx_export import export

    probes = network.probes()
    expected = export(network, probes, folder / _FILE)
    network.require_agreement(_TITLE, "fp32", expected, open_session(folder / _FILE)(probes.to_check))


def _quantise_dynamically(network: Network, source: Path, folder: Path) -> None:
    _log.info("Quantising %s to int8. This happens once.", network.checkpoint.name)
    from loadstone_suts.runtimes.onnx_int8 import write_dynamic_int8

    unpadded = {name: array[-1:] for name, array in network.probes().to_export.items()}
    write_dynamic_int8(source, folder / _FILE, unpadded)
    _check_int8(network, source, folder / _FILE, unpadded)


def _quantise_statically(network: Network, calibration: Calibration, source: Path, folder: Path) -> None:
    _log.info("Quantising the model to int8 on %d %s. This happens once.", len(calibration.files), calibration.noun)
    from loadstone_suts.runtimes.onnx_int8 import write_static_int8

    write_static_int8(source, folder / _FILE, (calibration.read([file]) for file in calibration.files))
    _check_int8(network, source, folder / _FILE, calibration.read(calibration.files[:_FILES_TO_CHECK]))


def _check_int8(network: Network, source: Path, quantised: Path, batch: Arrays) -> None:
    network.require_agreement(_TITLE, "int8", open_session(source)(batch), open_session(quantised)(batch))
