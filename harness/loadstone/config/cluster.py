"""Defines the `cluster`, `scale` and `cost` sections."""

from typing import Annotated

from pydantic import Field

from loadstone.config.procedures import Counts
from loadstone.sdk.options import Options
from loadstone.sdk.units import Auto, Count, Rate


class Cluster(Options):
    address: str
    """A running Ray cluster's head, as `host:port`, or `auto` on one of its hosts."""
    nodes: Annotated[Count, Field(le=4096)] = 1
    """How many nodes to start there. None are started if `nodes.urls` is set."""
    cpus: float = Field(1, ge=0.01)
    """The CPUs reserved for each node."""
    gpus: float = Field(0, ge=0)
    """The GPUs for each."""
    spread: bool = True
    """Use as many hosts as possible. False packs the nodes onto few."""
    place_workers: bool = False
    """Run `sweep`'s workers on the cluster too, each with as many CPUs as a node, up to one."""


class Scale(Options):
    counts: Auto[Counts] = None
    """The numbers of nodes to use, in the forms of `sweep.qps`. `auto` doubles up to all of them."""
    demand: Rate | None = None
    """Say how many nodes it takes to hold this many samples a second."""


class Cost(Options):
    per_hour: float | None = Field(None, gt=0)
    """The price of one node for an hour or, in process, of this machine. It may be in any currency."""
