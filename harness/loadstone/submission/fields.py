"""The fields that MLCommons' checker wants in a system description and in measurements.json."""

from collections.abc import Mapping

# What `submit` shows in place of a value that the user must give. Pasted back unchanged, it is no value.
PLACEHOLDER = "..."

_HOST = (
    "processor_model_name",
    "processors_per_node",
    "processor_core_count",
    "memory_capacity",
    "memory_configuration",
)
_HOST_MORE = ("storage_capacity", "storage_type", "networking", "network_card_count", "networking_topology")
ACCELERATOR = tuple(
    f"accelerator_{name}"
    for name in ("model_name", "memory_capacity", "host_interconnect", "memory_configuration", "interconnect")
)
SOFTWARE = ("framework", "other_software_stack", "sw_notes")
REQUIRED = (
    *("division", "submitter", "status", "system_type", "system_name", "number_of_nodes"),
    *(f"host_{name}" for name in _HOST + _HOST_MORE),
    *("accelerators_per_node", *ACCELERATOR, "cooling", "framework", "operating_system", "other_software_stack"),
)
MAY_BE_EMPTY = (
    *(f"host_processor_{name}" for name in ("frequency", "caches", "interconnect")),
    *(f"accelerator_{name}" for name in ("frequency", "interconnect_topology", "on-chip_memories")),
    *("hw_notes", "sw_notes", "system_type_detail"),
)
NETWORK = (
    *(f"network_{name}" for name in ("type", "media", "rate", "protocol", "topology")),
    *(f"{name}_{end}" for end in ("loadgen", "sut") for name in ("nic", "number_nic", "net_software_stack")),
    *("is_network", "number_connections"),
)
MEASUREMENTS = (
    "input_data_types",
    "retraining",
    "starting_weights_filename",
    "weight_data_types",
    "weight_transformations",
)
SYSTEM_TYPES = {
    "edge": "edge",
    "datacenter": "datacenter",
    "datacenter,edge": "combined",
    "edge,datacenter": "combined",
}


def system_type(system: Mapping[str, object]) -> str | None:
    """`edge`, `datacenter` or `combined`. None for a spelling that MLCommons refuses."""
    return SYSTEM_TYPES.get(str(system.get("system_type")))


def is_network(system: Mapping[str, object]) -> bool:
    return str(system.get("is_network")).lower() == "true"


def is_blank(value: object) -> bool:
    return not value or str(value).strip() in ("", PLACEHOLDER)
