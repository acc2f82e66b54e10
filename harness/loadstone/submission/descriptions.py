"""Defines the system description and measurements.json, with the fields that MLCommons' checker wants in them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

from pydantic import JsonValue

from loadstone.rules.requirements import SystemType

# `submit` shows this in place of a value that the user must give. Pasted back unchanged, it counts as no value.
PLACEHOLDER = "..."

ACCELERATOR_FIELDS = (
    "accelerator_model_name",
    "accelerator_memory_capacity",
    "accelerator_host_interconnect",
    "accelerator_memory_configuration",
    "accelerator_interconnect",
)
REQUIRED_FIELDS = (
    "division",
    "submitter",
    "status",
    "system_type",
    "system_name",
    "number_of_nodes",
    "host_processor_model_name",
    "host_processors_per_node",
    "host_processor_core_count",
    "host_memory_capacity",
    "host_memory_configuration",
    "host_storage_capacity",
    "host_storage_type",
    "host_networking",
    "host_network_card_count",
    "host_networking_topology",
    "accelerators_per_node",
    *ACCELERATOR_FIELDS,
    "cooling",
    "framework",
    "operating_system",
    "other_software_stack",
)
# These must be present, but may be empty.
OPTIONAL_FIELDS = (
    "host_processor_frequency",
    "host_processor_caches",
    "host_processor_interconnect",
    "accelerator_frequency",
    "accelerator_interconnect_topology",
    "accelerator_on-chip_memories",
    "hw_notes",
    "sw_notes",
    "system_type_detail",
)
NETWORK_FIELDS = (
    "network_type",
    "network_media",
    "network_rate",
    "network_protocol",
    "network_topology",
    "nic_loadgen",
    "number_nic_loadgen",
    "net_software_stack_loadgen",
    "nic_sut",
    "number_nic_sut",
    "net_software_stack_sut",
    "is_network",
    "number_connections",
)
# Models that share a system may differ in these.
SOFTWARE_FIELDS = ("framework", "other_software_stack", "sw_notes")
SYSTEM_TYPES: Mapping[str, SystemType] = {
    "edge": "edge",
    "datacenter": "datacenter",
    "datacenter,edge": "combined",
    "edge,datacenter": "combined",
}


@dataclass(frozen=True)
class SystemDescription:
    """Holds a system's JSON file. One that was read from a tree may lack any field, or hold anything in it."""

    fields: Mapping[str, JsonValue]

    @property
    def name(self) -> str:
        return str(self.fields["system_name"])

    @property
    def submitter(self) -> str:
        return str(self.fields["submitter"])

    @property
    def system_type(self) -> SystemType | None:
        """Give the type of system, or None for a spelling that MLCommons refuses."""
        return SYSTEM_TYPES.get(str(self.fields.get("system_type")))

    @property
    def is_network(self) -> bool:
        return str(self.fields.get("is_network")).lower() == "true"


@dataclass(frozen=True)
class Measurements:
    """Holds what measurements.json says of a model's inputs and weights."""

    input_data_types: str
    retraining: str
    starting_weights_filename: str
    weight_data_types: str
    weight_transformations: str


MEASUREMENT_FIELDS = tuple(field.name for field in fields(Measurements))


def is_blank(value: object) -> bool:
    return not value or str(value).strip() in ("", PLACEHOLDER)
