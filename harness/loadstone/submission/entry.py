"""One model on one system, as a tree describes it. What cannot be detected is asked for, never made up."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from loadstone.config.schema import Config
from loadstone.machine.system import describe_system
from loadstone.rules.benchmarks import BENCHMARKS
from loadstone.sdk.errors import InputError, suggest
from loadstone.submission import fields
from loadstone.trial.messages import Workload

_UNSTATED = "not stated"


@dataclass(frozen=True)
class Entry:
    tree: Path
    round: str
    division: str
    benchmark: str
    model: str
    system: dict[str, str]
    measurements: dict[str, str]
    derivation: str | None
    rehearsal: bool

    @property
    def home(self) -> Path:
        return self.tree / self.division / self.system["submitter"]

    @property
    def results(self) -> Path:
        return self.home / "results" / self.system["system_name"] / self.model


def describe_entry(config: Config, workload: Workload, tree: Path) -> Entry:
    rules, options = config.rules, config.submission
    assert rules and rules.benchmark
    _check_eligible(config, workload, rules.benchmark)
    named = {"submitter": options.submitter, "system_name": options.system_name, "status": options.status}
    stand_ins = {"submitter": "rehearsal", "system_name": "system", "status": "rdi"}
    network = fields.NETWORK if workload.dispatch else ()
    system = dict.fromkeys((*fields.REQUIRED, *fields.MAY_BE_EMPTY, *network), "") | _detect_system(workload)
    system = _with_stated(system, options.system, "system")
    system |= {key: value or stand_ins[key] for key, value in named.items()}
    system |= {"division": rules.division, "system_type": options.category}
    measurements = dict.fromkeys(fields.MEASUREMENTS, "") | _detect_measurements(config, workload)
    measurements = _with_stated(measurements, options.measurements, "measurements")
    blanks = {
        "system": [key for key in fields.REQUIRED if fields.is_blank(system[key])],
        "measurements": [key for key in measurements if fields.is_blank(measurements[key])],
    }
    lines = [f"  {key}: {fields.PLACEHOLDER}" for key, value in named.items() if not value]
    for section, keys in blanks.items():
        if keys:
            lines += [f"  {section}:", *(f"    {key}: {fields.PLACEHOLDER}" for key in keys)]
    if lines and not options.rehearsal:
        raise InputError(
            "\n".join(
                ["these cannot be detected. Add them to the config, or try --rehearsal first:", "submission:", *lines]
            )
        )
    system |= dict.fromkeys(blanks["system"], _UNSTATED)
    measurements |= dict.fromkeys(blanks["measurements"], _UNSTATED)
    own_name = (
        re.sub(r"[^\w.+-]+", "-", workload.model.rstrip("/").rpartition("/")[2], flags=re.ASCII).strip(".-") or "model"
    )
    model = rules.benchmark if rules.division == "closed" else options.model_name or own_name
    return Entry(
        tree,
        rules.round,
        rules.division,
        rules.benchmark,
        model,
        system,
        measurements,
        options.derivation,
        options.rehearsal,
    )


def _check_eligible(config: Config, workload: Workload, benchmark: str) -> None:
    rules, options = config.rules, config.submission
    assert rules
    if missing := [metric for metric in BENCHMARKS[benchmark].floors if metric not in workload.metrics]:
        raise InputError(f"{benchmark} is scored by {missing[0]}, which this data set cannot give. Use labelled data.")
    if not (loadgen := version("mlcommons-loadgen")).startswith("6."):
        raise InputError(f"{rules.round} needs LoadGen 6, and this is {loadgen}. Install the one in constraints.txt.")
    if any(
        node and node["packages"] != workload.node_systems[0]["packages"]
        for node in workload.node_systems
        if workload.node_systems[0]
    ):
        raise InputError(
            "the nodes run different library versions, and a description has room for one. Make them alike."
        )
    if rules.division == "closed" and not options.derivation and not options.rehearsal:
        raise InputError(
            f"closed {benchmark} must start from MLPerf's reference weights, and {workload.model} is not "
            f"known to. Say in "
            "submission.derivation that it is the reference or how it was derived, or set rules.division: open."
        )


def _with_stated(detected: dict[str, str], stated: Mapping[str, str], section: str) -> dict[str, str]:
    for key in stated:
        if key not in detected:
            raise InputError(f"submission.{section}: unknown field '{key}'. {suggest(key, detected)}")
    return detected | {key: value.strip() for key, value in stated.items()}


def _detect_system(workload: Workload) -> dict[str, str]:
    hosts: Sequence[dict[str, Any] | None] = workload.node_systems or [describe_system()]
    detected: dict[str, Any] = {}
    if dispatch := workload.dispatch:
        detected |= {"is_network": "true", "network_protocol": dispatch.protocol}
        detected["number_connections"] = sum(node.max_in_flight for node in dispatch.nodes)
        detected["net_software_stack_loadgen"] = f"Loadstone {version('loadstone')}"
    if all(hosts):
        described = [_of_host(host, workload) for host in hosts if host]
        detected |= {
            key: value for key, value in described[0].items() if all(host.get(key) == value for host in described)
        }
        detected["number_of_nodes"] = len({host["hostname"] for host in hosts if host})
    return {key: str(value) for key, value in detected.items() if value is not None}


def _of_host(host: Mapping[str, Any], workload: Workload) -> dict[str, Any]:
    cpu, packages, resolved = host["cpu"], host["packages"], workload.resources.resolved
    runtime = {"onnx": "onnxruntime", "torch": "torch"}.get(resolved.get("runtime", ""))
    described = {
        "host_processor_model_name": cpu["model"],
        "host_processors_per_node": cpu.get("sockets"),
        "host_processor_core_count": cpu.get("sockets") and cpu["physical"] and cpu["physical"] // cpu["sockets"],
        "host_memory_capacity": f"{host['memory_bytes'] / 2**30:.0f} GiB",
        "operating_system": host["os"],
        "framework": runtime and f"{runtime} {packages[runtime]}",
        "other_software_stack": ", ".join(
            [f"Python {host['python']}", *(f"{name} {number}" for name, number in packages.items() if number)]
        ),
    }
    devices = [
        device for device in [*resolved.get("devices", ()), *resolved.get("pool", ())] if device.startswith("cuda")
    ]
    if not host["gpus"] or (resolved.get("devices") and not devices):
        return described | {"accelerators_per_node": "0"} | dict.fromkeys(fields.ACCELERATOR, "N/A")
    gpu = host["gpus"][0]
    count = None if workload.dispatch else len(devices) or None
    return described | {
        "accelerators_per_node": count,
        "accelerator_model_name": gpu["name"],
        "accelerator_memory_capacity": gpu["memory"],
    }


def _detect_measurements(config: Config, workload: Workload) -> dict[str, str]:
    precision = workload.resources.resolved.get("precision", "")
    converted = precision and ("none" if precision == "fp32" else f"converted to {precision}")
    return {
        "input_data_types": ", ".join(workload.input_types),
        "starting_weights_filename": workload.model if config.model else "",
        "weight_data_types": precision,
        "weight_transformations": config.submission.derivation or converted,
    }
