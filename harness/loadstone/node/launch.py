"""Defines the message with which the supervisor starts a node's process."""

from dataclasses import dataclass

from loadstone.config.schema import Config
from loadstone.machine.resources import Cpus


@dataclass(frozen=True)
class Launch:
    config: Config
    cores: int
    # The node's share of the memory, if it has to share.
    memory: int | None = None
    # The CPUs that the node is pinned to, if any.
    cpus: Cpus | None = None
