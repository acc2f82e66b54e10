"""The dispatcher's settings, once every `auto` is a number."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

# Samples vary and so do nodes, so a full window may use only this share of the timeout.
_TIMEOUT_SHARE = 0.25
# More connections than this only slow a fast node down. A slow one may need more to be kept busy.
_FAST_NODE_SECONDS, _FAST_NODE_MOST, _SLOW_NODE_MOST = 0.005, 64, 256


@dataclass(frozen=True)
class NodeSettings:
    name: str
    url: str
    max_in_flight: int
    # How many samples it takes to keep the node busy.
    width: int
    engine: dict[str, Any] | None


@dataclass(frozen=True)
class DispatchSettings:
    protocol: str
    balance: str
    timeout: float
    nodes: tuple[NodeSettings, ...]
    # What else shapes a request.
    requests: dict[str, Any]

    @property
    def width(self) -> int:
        return sum(node.width for node in self.nodes)

    def with_limits(self, change: Callable[[int], int]) -> "DispatchSettings":
        return replace(
            self, nodes=tuple(replace(node, max_in_flight=change(node.max_in_flight)) for node in self.nodes)
        )

    def shown(self) -> dict[str, Any]:
        return {
            "protocol": self.protocol,
            "balance": self.balance,
            **self.requests,
            "timeout_s": self.timeout,
            "max_in_flight": [node.max_in_flight for node in self.nodes],
            "engines": [node.engine for node in self.nodes],
        }


def find_limit(latency: float, timeout: float, room: int, width: int | None, time_burst: Callable[[int], float]) -> int:
    """The requests to keep in flight to a node that took `latency` for one, and can hold `room`."""
    budget, each, burst = _TIMEOUT_SHARE * timeout, latency, 1
    while True:
        most = min(room, max(2 * (width or 1), _FAST_NODE_MOST if latency < _FAST_NODE_SECONDS else _SLOW_NODE_MOST))
        # Safe even if the node gains nothing from having more at once.
        limit = max(1, min(most, int(budget / each)))
        if limit == most or (width and limit >= 4 * width):
            return limit
        # A node that batches or works in parallel can take more, and so can one whose first answer was cold.
        burst = min(4 * burst, limit)
        seconds = time_burst(burst)
        if seconds / burst > 0.6 * each:
            return limit
        each, latency = seconds / burst, min(latency, seconds)
