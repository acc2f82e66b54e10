"""Detects the fields of a system description and of measurements.json that need not be asked for."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from loadstone.machine.system import GpuDescription, describe_system
from loadstone.submission.descriptions import ACCELERATOR_FIELDS, Measurements
from loadstone.trial.messages import Workload

# Any other runtime has the name of its package.
_RUNTIME_PACKAGES = {"onnx": "onnxruntime"}


def detect_system(workload: Workload) -> dict[str, str]:
    """Give the fields that can be detected. Over nodes, a field counts only if all of them agree on it."""
    detected = {}
    if dispatch := workload.dispatch:
        detected["is_network"] = "true"
        detected["network_protocol"] = dispatch.protocol
        detected["number_connections"] = str(sum(node.max_in_flight for node in dispatch.nodes))
        detected["net_software_stack_loadgen"] = f"Loadstone {version('loadstone')}"
    reported = workload.node_systems or (describe_system(),)
    hosts = [host for host in reported if host]
    # Another maker's server does not describe its machine.
    if len(hosts) == len(reported):
        first, *others = (_host_fields(host, workload) | _accelerator_fields(host["gpus"], workload) for host in hosts)
        for key, value in first.items():
            if value is not None and all(other.get(key) == value for other in others):
                detected[key] = str(value)
        detected["number_of_nodes"] = str(len({host["hostname"] for host in hosts}))
    return detected


def detect_measurements(workload: Workload, derivation: str | None, *, has_own_model: bool) -> Measurements:
    """Give what is known of the model's inputs and weights, and leave the rest empty."""
    precision = workload.resources.resolved.get("precision", "")
    if derivation:
        transformations = derivation
    elif precision == "fp32":
        transformations = "none"
    else:
        transformations = f"converted to {precision}" if precision else ""
    return Measurements(
        input_data_types=", ".join(workload.input_types),
        retraining="",
        starting_weights_filename=workload.model if has_own_model else "",
        weight_data_types=precision,
        weight_transformations=transformations,
    )


def _host_fields(host: Mapping[str, Any], workload: Workload) -> dict[str, str | int | None]:
    """Turn a machine's description into MLPerf's fields, with None for what is unknown."""
    cpu, packages = host["cpu"], host["packages"]
    sockets = cpu.get("sockets")
    runtime = workload.resources.resolved.get("runtime", "")
    runtime = _RUNTIME_PACKAGES.get(runtime, runtime)
    installed = [f"{name} {number}" for name, number in packages.items() if number]
    return {
        "host_processor_model_name": cpu["model"],
        "host_processors_per_node": sockets,
        "host_processor_core_count": cpu["physical"] // sockets if sockets and cpu["physical"] else None,
        "host_memory_capacity": f"{host['memory_bytes'] / 2**30:.0f} GiB",
        "operating_system": host["os"],
        "framework": f"{runtime} {packages[runtime]}" if runtime in packages else None,
        "other_software_stack": ", ".join([f"Python {host['python']}", *installed]),
    }


def _accelerator_fields(gpus: list[GpuDescription], workload: Workload) -> dict[str, str | int | None]:
    resolved = workload.resources.resolved
    devices = resolved.get("devices", ())
    gpus_used = sum(device.startswith("cuda") for device in (*devices, *resolved.get("pool", ())))
    if not gpus or (devices and not gpus_used):
        return {"accelerators_per_node": "0", **dict.fromkeys(ACCELERATOR_FIELDS, "N/A")}
    return {
        "accelerators_per_node": gpus_used if gpus_used and not workload.dispatch else None,
        "accelerator_model_name": gpus[0]["name"],
        "accelerator_memory_capacity": gpus[0]["memory"],
    }
