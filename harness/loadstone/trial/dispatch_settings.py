"""Holds the dispatcher's settings, once every `auto` is a number."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from enum import Enum

from loadstone.trial.engine_settings import EngineSettings
from loadstone.trial.generation_settings import GenerationSettings


class WindowOrigin(Enum):
    """Says why a node's window, the most requests in flight to it, is no larger."""

    GIVEN = "nodes.max_in_flight gives it"
    LOAD = "the load that was asked for should need no more"
    SATURATES = "more did not raise the node's rate"
    ERRORS = "more made requests fail"
    FILES = "the hard limit on open files (`ulimit -Hn`) allows no more"
    NODE = "the node's serve.queue_limit and serve.max_connections allow no more"
    MOST = "nodes.max_in_flight goes no higher"


@dataclass(frozen=True)
class Window:
    size: int
    origin: WindowOrigin


@dataclass(frozen=True)
class NodeSettings:
    name: str
    url: str
    window: Window
    # The largest window that this machine and the node allow.
    ceiling: Window
    # How many samples it takes to keep the node busy.
    width: int
    # The seconds that a lone request took, and the bytes of it and its outputs.
    round_trip: float
    payload: int
    # Only Loadstone's own nodes report it.
    engine: EngineSettings | None
    # The window may shrink during a trial, to keep requests from timing out in it.
    guarded: bool = False
    # The connections to open before timing, if the load is too light to need the whole window.
    connections: int | None = None

    @property
    def max_in_flight(self) -> int:
        return self.window.size

    def share(self, number: int, workers: int) -> "NodeSettings":
        """Keeps one worker's part of the window. The parts add up to it, if it has room for every worker."""
        part = len(range(number, self.window.size, workers))
        return replace(self, window=replace(self.window, size=max(1, part)))


@dataclass(frozen=True)
class RequestSettings:
    """Says what shapes a request, beside its protocol. Results show these fields under these names."""

    # Whether requests are made as the samples load, and not in the timed path.
    encoded_ahead: bool = False
    batch: int = 1
    compression: str | None = None


@dataclass(frozen=True)
class DispatchSettings:
    protocol: str
    balance: str
    timeout: float
    nodes: tuple[NodeSettings, ...]
    requests: RequestSettings
    # False if the user stated the load, so that even untimed requests must stay within it.
    may_saturate: bool = False
    # Only where the nodes generate tokens.
    generation: GenerationSettings | None = None
    # The trial never has two samples out.
    one_at_a_time: bool = False

    @property
    def width(self) -> int:
        return sum(node.width for node in self.nodes)

    def with_nodes(self, change: Callable[[NodeSettings], NodeSettings]) -> "DispatchSettings":
        return replace(self, nodes=tuple(map(change, self.nodes)))

    def shown(self) -> dict[str, object]:
        return {
            "protocol": self.protocol,
            "balance": self.balance,
            **asdict(self.requests),
            **({"generation": asdict(self.generation)} if self.generation else {}),
            "timeout_s": self.timeout,
            "max_in_flight": [node.max_in_flight for node in self.nodes],
            "engines": [node.engine.shown() if node.engine else None for node in self.nodes],
        }
