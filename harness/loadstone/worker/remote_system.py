"""The worker's set-up when the model is on nodes."""

import logging
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

from loadstone.config.schema import Config
from loadstone.dispatch.advice import advise, is_our_mistake
from loadstone.dispatch.dispatcher import Dispatcher
from loadstone.dispatch.remote_node import RemoteNode, about, check_alike, meet, system_name
from loadstone.dispatch.windows import LARGEST_WINDOW, find_window
from loadstone.engine.host import Host
from loadstone.machine.resources import connection_limit
from loadstone.sdk.errors import InputError, LoadstoneError, RunError
from loadstone.sdk.model import Description, Resources
from loadstone.sdk.signature import Arrays
from loadstone.trial.dispatch_settings import DispatchSettings, NodeSettings, Window, WindowOrigin
from loadstone.trial.messages import ServerTotals, Sized
from loadstone.trial.result import Telemetry
from loadstone.trial.target import Target
from loadstone.trial.untimed import UntimedSink
from loadstone.worker.system import System

_log = logging.getLogger("loadstone")

_MOST_ENCODED_BYTES = 512 << 20
# A burst past either of these takes long enough to be announced.
_NOTICEABLE_SECONDS, _NOTICEABLE_BURST = 0.25, 1000


class RemoteSystem(System):
    def __init__(self, config: Config, sweeping: bool) -> None:
        self._config, nodes = config, config.nodes
        self._sweeping = sweeping
        self._reference: Host | None = None
        described: Description | None = config.model.create().describe() if config.model else None
        self._peers = peers = [meet(url, nodes, described) for url in nodes.urls]
        warnings = check_alike(peers, under_rules=config.rules is not None)
        self._info = info = next((peer.info for peer in peers if peer.info), None)
        served = info.description if info else None
        if described and served and _interface(described) != _interface(served):
            raise InputError(
                f"the `model` section describes {described.name}, but the nodes serve {served.name}, whose "
                f"inputs, outputs, "
                "tokenizer or tables differ. Correct that section, or remove it."
            )
        if described and served and described.name != served.name:
            warnings.append(f"The nodes serve {served.name}, not the `model` section's {described.name}.")
        elif info and config.model and not nodes.local and not config.cluster:
            ours = config.model.option_digests()
            if differing := [key for key, digest in info.option_digests.items() if ours.get(key, digest) != digest]:
                warnings.append(
                    f"The nodes serve {info.model_summary()}, which is what is measured. The `model` section "
                    f"has another {' and '.join(differing)}."
                )
        description = described or served or Description(name=nodes.model or peers[0].label)
        if served:
            # What is true of the weights is the nodes' to say.
            theirs = {key: getattr(served, key) for key in ("trained", "caveats", "calibration")}
            description = description.model_copy(update=theirs)
        if peers[0].signature.inputs:
            description = description.model_copy(update={"signature": peers[0].signature})
        super().__init__(config, description, peers[0].signature, lambda sample: None)

        # The largest goes first, since it is the one that a size limit would refuse.
        self._largest = max(self.library.samples, key=lambda index: _size(self.library.samples[index]))
        requests = {"encoded_ahead": self._encode_ahead(), **nodes.model_dump(include={"batch", "compression"})}
        # A data set that names its outputs checks their shapes itself, and they may follow the content.
        self._dispatcher = Dispatcher(peers, nodes, fixed_shapes=not self.library.dataset.outputs)
        self._dispatcher.start(probe := UntimedSink(self._check_outputs))
        self._probe, self._output_bytes, self._probes_sent = probe, 0, 0
        self._failing: set[int] = set()
        settings = tuple(self._check_node(number, peer) for number, peer in enumerate(peers))
        self.workload = self.describe_workload(
            system_name([peer.label for peer in peers]),
            Resources(resolved=info.resolved if info else {}),
            dispatch=DispatchSettings(nodes.protocol, nodes.balance, nodes.timeout, settings, requests),
            node_systems=tuple(peer.info and peer.info.system for peer in peers),
            warnings=tuple(warnings),
        )

    def load_model(self) -> str | None:
        return self._info.fingerprint if self._info else None

    def reference_host(self) -> Host | None:
        if self._reference is None and self._config.model:
            self._reference = Host(self._config.model.on_device("cpu"))
            self._reference.load()
        return self._reference

    def server_totals(self) -> ServerTotals | None:
        with suppress(LoadstoneError):
            totals = [None if peer.info else peer.protocol.statistics(peer.endpoint.ask) for peer in self._peers]
            if all(totals):
                return ServerTotals(*map(sum, zip(*(ServerTotals(*own) for own in totals if own), strict=True)))
        return None

    def node_telemetry(self, began: int, ended: int) -> list[Telemetry]:
        return [found for peer in self._peers[: len(self._dispatcher.lanes)] if (found := peer.telemetry(began, ended))]

    def name(self) -> str:
        return system_name([peer.ask_name() for peer in self._peers]) if self._config.rules else self.workload.name

    def target(self, settings: DispatchSettings) -> Target:
        self._dispatcher.use(settings)
        return self._dispatcher

    def size_windows(self) -> Sized:
        dispatch = self.workload.dispatch
        assert dispatch is not None
        nodes = tuple(self._size_window(number, node) for number, node in enumerate(dispatch.nodes))
        return Sized(replace(dispatch, nodes=nodes, may_saturate=True), self._probes_sent)

    def _check_node(self, number: int, peer: RemoteNode) -> NodeSettings:
        """Sends one real sample down the timed path, so that a wrong model or protocol shows before timing."""
        given, info, sample = self._config.nodes.max_in_flight, peer.info, self.library.samples[self._largest]
        sockets = max(1, connection_limit() // len(self._peers))
        ceilings = [Window(LARGEST_WINDOW, WindowOrigin.MOST), Window(sockets, WindowOrigin.FILES)]
        if info:
            ceilings.append(Window(min(info.queue_limit, info.max_connections // 2 or 1), WindowOrigin.NODE))
        ceiling = min(ceilings, key=lambda window: window.size)
        path, _, body = peer.encode(sample)
        with about(peer.endpoint.url):
            if (given or 0) > sockets:
                raise InputError(f"`ulimit -n` allows {sockets} connections a node. Lower nodes.max_in_flight.")
            began = time.perf_counter()
            self._dispatcher.submit_to(number, [sample])
            if fault := self._probe.first_fault(1):
                message = f"a first sample failed ({fault}). {advise(fault, peer.endpoint.prefix + path, len(body))}"
                if not self._sweeping or is_our_mistake(fault):
                    raise RunError(message)
                _log.warning("node %s: %s", peer.endpoint.url, message)
                self._failing.add(number)
        round_trip = time.perf_counter() - began
        window = Window(given, WindowOrigin.GIVEN) if given else Window(1, WindowOrigin.LOAD)
        width = min(info.width if info else 1, given or ceiling.size)
        payload, engine = len(body) + self._output_bytes, info.engine if info else None
        return NodeSettings(peer.label, peer.endpoint.url, window, ceiling, width, round_trip, payload, engine)

    def _size_window(self, number: int, node: NodeSettings) -> NodeSettings:
        if node.window.origin is WindowOrigin.GIVEN:
            return node if node.engine else replace(node, width=node.max_in_flight)
        if number in self._failing:
            return node
        window, width = find_window(node, self._config.nodes.timeout, partial(self._send_burst, number, node))
        if window.origin is WindowOrigin.ERRORS:
            self._dispatcher.close_idle()
            # The node may still be working on what failed.
            time.sleep(node.round_trip)
        return replace(node, window=window, width=min(window.size, max(width, node.width)))

    def _send_burst(self, number: int, node: NodeSettings, count: int) -> list[float] | None:
        if node.round_trip > _NOTICEABLE_SECONDS or count > _NOTICEABLE_BURST:
            _log.info("Trying %s requests at once on %s, to size nodes.max_in_flight.", f"{count:,}", node.name)
        self._probe.round_trips, self._probes_sent = [], self._probes_sent + count
        self._dispatcher.submit_to(number, [self.library.samples[self._largest]] * count)
        return None if self._probe.first_fault(count) else self._probe.round_trips

    def _check_outputs(self, outputs: Arrays) -> None:
        self.library.reply(self._largest, outputs)
        self._output_bytes = _size(outputs)

    def _encode_ahead(self) -> bool:
        """Outside the rules, if every node takes the same bytes and memory can hold them."""
        samples, first = self.library.samples, self._peers[0]
        try:
            requests = {peer.encode(samples[self._largest]) for peer in self._peers}
        except InputError as error:
            raise InputError(
                f"{self.library.dataset.locate(self._largest)} cannot be sent: {str(error).rstrip('.')}."
            ) from error
        if self._config.rules or len(requests) > 1 or len(requests.pop()[2]) * len(samples) > _MOST_ENCODED_BYTES:
            return False
        self.library.finish_with(first.encode.ahead)
        return True


def _size(sample: Arrays) -> int:
    return sum(sum(map(len, array.flat)) if array.dtype.hasobject else array.nbytes for array in sample.values())


def _interface(model: Description) -> object:
    return model.signature, model.tokenizer, model.tables
