"""Works out how many nodes a demand needs, from the rates that were measured on some numbers of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from loadstone.trial.summary_rows import ScalingRow

# A node that adds less than this share of the average is no help.
_USELESS = 0.25
# In Offline, a loss of efficiency that is smaller than this may be noise.
_NOISE = 1.05


@dataclass(frozen=True)
class Need:
    # None if more nodes were not seen to help.
    nodes: int | None
    measured: bool
    # Of an extrapolation: the samples a second that each further node is taken to add.
    gain: float = 0


def next_count(rows: Sequence[ScalingRow], demand: float) -> int | None:
    """Give the number of nodes to measure next, while the answer lies between two that are not neighbours."""
    enough = min((row for row in rows if row["throughput"] >= demand), key=_nodes, default=None)
    if enough is None:
        return None
    below = max((row for row in rows if row["nodes"] < enough["nodes"]), key=_nodes, default=None)
    nodes, rate = (below["nodes"], below["throughput"]) if below else (0, 0.0)
    if enough["nodes"] == nodes + 1:
        return None
    share = (demand - rate) / (enough["throughput"] - rate)
    return min(enough["nodes"] - 1, nodes + math.ceil(share * (enough["nodes"] - nodes)))


def find_need(rows: Sequence[ScalingRow], demand: float) -> Need:
    ordered = sorted(rows, key=_nodes)
    if enough := next((row for row in ordered if row["throughput"] >= demand), None):
        return Need(enough["nodes"], measured=True)
    largest = ordered[-1]
    average = gain = largest["throughput"] / largest["nodes"]
    if len(ordered) > 1:
        before = ordered[-2]
        at_most = largest.get("too_high_qps") or _NOISE * largest["throughput"]
        if at_most / largest["nodes"] < before["throughput"] / before["nodes"]:
            # Each node clearly does less than it did among fewer, so the next will add only what the last did.
            gain = (largest["throughput"] - before["throughput"]) / (largest["nodes"] - before["nodes"])
    if gain < _USELESS * average:
        return Need(None, measured=False, gain=gain)
    return Need(largest["nodes"] + math.ceil((demand - largest["throughput"]) / gain - 1e-9), measured=False, gain=gain)


def _nodes(row: ScalingRow) -> int:
    return row["nodes"]
