"""Names what set a result's limit, and warns when the harness was part of it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from loadstone.analysis import figures
from loadstone.analysis.flights import Flights, flights_of
from loadstone.analysis.token_limits import busy_phase, token_limit
from loadstone.rules.scenarios import SINGLE_STREAM
from loadstone.sdk.bound import Bound
from loadstone.sdk.units import figure
from loadstone.trial.dispatch_settings import DispatchSettings
from loadstone.trial.engine_settings import EngineSettings
from loadstone.trial.records import Columns, answered_rows
from loadstone.trial.result import Limit
from loadstone.trial.spec import Trial

# Above this share of the time, the harness is part of what was measured.
_HARNESS_SHARE = 0.2
# The client's threads share the GIL, so one core is all that it can use.
_SATURATED_CORES, _SPARE_CORES = 0.9, 0.6
# Under this rate, the client has CPU to spare even if the trial was too short to measure that.
_EASY_RATE = 1000
# A request and its outputs of at most this many bytes are too few packets for a link to be the limit.
_SMALL_PAYLOAD = 4096
_BEHIND_SHARE = 0.05
# A client with CPU to spare, and room in its window, sends within this many nanoseconds unless it must connect first.
_LONGEST_HAND_OVER = 50e6
_WINDOW_KEY = "nodes.max_in_flight"
_PLACES = {"harness": "in the harness", "network": "on the network", "queue": "in a queue", "model": "in the model"}


@dataclass
class LimitFinder:
    trial: Trial
    # With the means from the servers' statistics, where there are any.
    records: Columns
    breakdown: Mapping[str, float | None]
    # The worker's use of the CPU.
    cores: float | None
    # The bounds that broke, the worst first.
    broken: Sequence[Bound] = ()

    @cached_property
    def limit(self) -> Limit:
        if self.trial.generation and self.trial.generation.stream:
            return self._token_limit()
        if not self.trial.scenario.all_at_once:
            return self._latency_limit()
        if isinstance(self.trial.target, EngineSettings):
            return self._engine_limit(self.trial.target)
        return self._node_limit()

    def warnings(self) -> Iterator[str]:
        trial, limit = self.trial, self.limit
        if self._client_saturated:
            yield (
                f"The harness ran out of CPU, using {self.cores:.2f} of the one core that a worker has. "
                "The system may be faster than this; `sweep --workers` can drive more."
            )
        elif binding := self._binding_window:
            yield binding.window_warning()
        elif connecting := next(filter(self._waited_to_connect, self._flights), None):
            yield _connecting_warning(connecting)
        elif (share := limit.shares.get("harness", 0)) > _HARNESS_SHARE:
            whole = (
                "the instances' time was spent idle or" if trial.scenario.all_at_once else "the mean latency was spent"
            )
            yield f"{figure(100 * share)}% of {whole} in the harness, so the model alone is faster than this."
        elif trial.scenario.all_at_once and limit.by == "unknown" and "model" in limit.shares:
            yield limit.message
        elif not trial.scenario.all_at_once and (held := self._held_share(self._flights)) > _HARNESS_SHARE:
            yield (
                f"{figure(100 * held)}% of the mean latency passed in the client, before the send: the server was "
                "full, and nodes.max_in_flight requests were already waiting there."
            )
        behind = float(np.mean(self.records["issued"] - self.records["scheduled"] > 1e6)) if trial.pacing else 0
        if behind > _BEHIND_SHARE:
            yield (
                f"The harness itself was over 1 ms behind its schedule for {figure(100 * behind)}% of the requests. "
                "That counts in their latency."
            )

    @cached_property
    def _flights(self) -> list[Flights]:
        nodes = self.trial.target.nodes if isinstance(self.trial.target, DispatchSettings) else ()
        each = (flights_of(self.records, number, node, self.trial.concurrency) for number, node in enumerate(nodes))
        return [flights for flights in each if flights]

    @property
    def _client_saturated(self) -> bool:
        # A local model's CPU time is the worker's too, and a busy wait takes a core on purpose.
        busy_wait = self.trial.pacing is not None and self.trial.pacing.busy_wait
        return bool(self._flights) and not busy_wait and (self.cores or 0) > _SATURATED_CORES

    @property
    def _client_spare(self) -> bool:
        rate = len(self.records["status"]) / (figures.duration(self.records) or 1)
        return rate < _EASY_RATE if self.cores is None else self.cores < _SPARE_CORES

    @cached_property
    def _binding_window(self) -> Flights | None:
        """A node whose window held requests back, though the node was not seen to be full."""
        binding = [flights for flights in self._flights if flights.window_filled and not flights.node_was_full]
        if self.trial.scenario.all_at_once:
            return self._slowest if self._slowest in binding and self.limit.by != "model" else None
        return binding[0] if self._held_share(binding) > _BEHIND_SHARE else None

    def _waited_to_connect(self, flights: Flights) -> bool:
        long = flights.send_wait > max(_LONGEST_HAND_OVER, _HARNESS_SHARE * flights.round_trip)
        return self._client_spare and long and not flights.window_filled

    @property
    def _slowest(self) -> Flights | None:
        return max(self._flights, key=lambda flights: flights.last_done, default=None)

    def _held_share(self, nodes: list[Flights]) -> float:
        held = sum(flights.send_wait * flights.answered for flights in nodes)
        return held / max(1, int(figures.latencies(self.records).sum()))

    def _found(self, by: str, message: str, shares: dict[str, float] | None = None, key: str | None = None) -> Limit:
        return Limit(by=by, message=message, shares=shares or {}, harness_cores=self.cores, key=key)

    def _token_limit(self) -> Limit:
        if self._client_saturated:
            return self._found("harness", f"The client used {self.cores:.2f} of its one core.")
        if self.trial.scenario.all_at_once:
            # Every request but the first few waits, so only the time in which they were served says anything.
            target = self.trial.target
            limit = self._engine_limit(target) if isinstance(target, EngineSettings) else self._node_limit()
            return busy_phase(self.records, self.cores) if limit.by == "model" else limit
        if not self._flights:
            return token_limit(self.records, self.broken, "harness", self.cores)
        held = self._place_of_send_wait(max(self._flights, key=lambda flights: flights.send_wait))
        limit = token_limit(self.records, self.broken, held, self.cores)
        return (
            limit.model_copy(update={"key": _WINDOW_KEY}) if limit.by == "harness" and self._binding_window else limit
        )

    def _engine_limit(self, engine: EngineSettings) -> Limit:
        busy = _busy_share(self.records, engine.instances)
        message = f"The model's instances were busy for {figure(100 * busy)}% of the time."
        if busy <= 1 - _HARNESS_SHARE and len(self.records["status"]) < self.trial.filling_samples:
            return self._found("unknown", f"{message} There were too few samples to fill them.", {"model": busy})
        return self._found("model" if busy > 0.5 else "harness", message, {"model": busy, "harness": 1 - busy})

    def _node_limit(self) -> Limit:
        """Look only at the node that finishes last, since it sets the rate."""
        if self._client_saturated:
            return self._found("harness", f"The client used {self.cores:.2f} of its one core.")
        slowest = self._slowest
        assert slowest and isinstance(self.trial.target, DispatchSettings)
        node, number = slowest.node, self.trial.target.nodes.index(slowest.node)
        own = {name: column[self.records["node"] == number] for name, column in self.records.items()}
        timed, shares, busy_note = own["compute"].max() >= 0, {}, ""
        if node.engine and timed:
            shares["model"] = busy = _busy_share(own, node.engine.instances)
            busy_note = f"The instances of {node.name} were busy for {figure(100 * busy)}% of the time. "
            if busy > 1 - _HARNESS_SHARE:
                return self._found("model", busy_note.strip(), shares)
        elif slowest.reported_queue:
            return self._found("model", f"By its own times, requests queued in {node.name}.")
        if slowest.window_filled and not slowest.node_was_full:
            return self._found(
                "harness" if slowest.had_room else "unknown", slowest.window_warning(), shares, _WINDOW_KEY
            )
        if self._waited_to_connect(slowest):
            return self._found("unknown", _connecting_warning(slowest), shares)
        # A link carries a prompt in a small part of the time that a model takes to read it.
        small = node.payload <= _SMALL_PAYLOAD or self.trial.generation is not None
        if slowest.node_was_full and self._client_spare and not timed and small:
            return self._found(
                "model",
                f"Requests queued beyond the client, which had CPU to spare. They are small, so {node.name} is taken "
                "to have set the rate, and not the link. It reports no times.",
            )
        message = "Whether the client, the link or the server's handling of requests set the rate cannot be told."
        return self._found("unknown", busy_note + message, shares)

    def _latency_limit(self) -> Limit:
        parts = self._node_parts() if self._flights else self._engine_parts()
        total, unknown = sum(parts.values()) or 1, parts.get("unknown", 0)
        by, *others = sorted(parts.keys() - {"unknown"}, key=lambda name: -parts[name])
        shares = {name: part / total for name, part in parts.items()}
        # The unknown part could belong to any of the others.
        if unknown and parts[by] <= unknown + max((parts[name] for name in others), default=0):
            message = f"{figure(100 * unknown / total)}% of the mean latency of {figure(total)} ms cannot be placed: "
            if "network_and_node" in self.breakdown:
                return self._found("unknown", f"{message}the server does not report its times.", shares)
            return self._found("unknown", f"{message}requests waited outside the server's reported times.", shares)
        message = f"{figure(100 * shares[by])}% of the mean latency of {figure(total)} ms was spent {_PLACES[by]}."
        if by == "harness" and self._binding_window:
            return self._found(by, f"{message} Requests waited for {_WINDOW_KEY}.", shares, _WINDOW_KEY)
        return self._found(by, message, shares)

    def _part(self, *names: str) -> float:
        return sum(self.breakdown.get(name) or 0 for name in names)

    def _engine_parts(self) -> dict[str, float]:
        harness, queue, target = self._part("issue_lag", "reply"), self._part("queue"), self.trial.target
        if self.trial.scenario == SINGLE_STREAM and isinstance(target, EngineSettings) and not target.max_wait:
            # A lone query has nothing to queue behind, so its wait is the hand-over between threads.
            harness, queue = harness + queue, 0
        return {"harness": harness, "network": 0, "queue": queue, "model": self._part("feed", "compute")}

    def _node_parts(self) -> dict[str, float]:
        """Split the mean latency, in ms. A part of which nothing is known is left out."""
        parts: defaultdict[str, float] = defaultdict(float, harness=self._part("issue_lag"))
        for name, place in (("queue", "queue"), ("compute", "model")):
            if self.breakdown.get(name) is not None:
                parts[place] += self._part(name)
        answered = sum(flights.answered for flights in self._flights)
        for flights in self._flights:
            parts[self._place_of_send_wait(flights)] += flights.send_wait * flights.answered / answered / 1e6
        rest = self._part("network", "network_and_node")
        if "network_and_node" not in self.breakdown:
            # A link takes about as long under any load. What load adds may be a wait in either end, or in a proxy.
            parts["network"] = explained = min(rest, 2 * self._least_network_ms() + 1)
        else:
            queueing = sum((flights.queueing or 0) * flights.answered for flights in self._flights) / answered / 1e6
            explained = min(rest, max(0, queueing - self._part("queue")))
            if explained:
                parts["harness" if self._client_saturated else "queue"] += explained
        if rest > explained:
            parts["unknown"] += rest - explained
        return dict(parts)

    def _place_of_send_wait(self, flights: Flights) -> str:
        if self._waited_to_connect(flights):
            return "unknown"
        if self._client_saturated or not flights.window_filled:
            return "harness"
        if flights.node_was_full:
            return "queue"
        return "harness" if flights.had_room else "unknown"

    def _least_network_ms(self) -> float:
        own = answered_rows(self.records)
        round_trips, reported = own["done"] - own["sent"], own["queue"] + own["compute"]
        # Statistics give only means, which say nothing of any one request.
        return max(0.0, float((round_trips - reported if np.ptp(reported) else round_trips).min())) / 1e6


def _connecting_warning(flights: Flights) -> str:
    return (
        f"Requests to {flights.node.name} waited {figure(flights.send_wait / 1e6)} ms on average to be sent, though "
        "the client had CPU and room to spare. Connections may be slow to open: check that the server keeps them "
        "alive, and that its listen backlog is long enough."
    )


def _busy_share(records: Columns, instances: int) -> float:
    # A sample has its share of a merged batch, and keeps several instances busy when it is split.
    shares = (records["items"] / records["batch"].clip(1)).clip(max=instances)
    seconds = ((records["compute"] + records["feed"].clip(0)) * shares)[records["compute"] >= 0].sum() / 1e9
    return min(1.0, float(seconds) / (instances * (figures.duration(records) or 1)))
