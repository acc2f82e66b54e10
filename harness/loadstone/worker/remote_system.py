"""Sets a worker up for a model that is on nodes."""

import logging
import time
from dataclasses import replace
from functools import partial

from loadstone.config.schema import Config
from loadstone.dispatch.advice import advise, is_our_mistake
from loadstone.dispatch.batch_axis import could_batch
from loadstone.dispatch.dispatcher import Dispatcher
from loadstone.dispatch.remote_node import RemoteNode, check_alike, connect, naming_node_in_errors, system_name
from loadstone.dispatch.windows import LARGEST_WINDOW, SendBurst, find_window
from loadstone.engine.host import Host
from loadstone.machine.resources import connection_limit
from loadstone.protocols.node_info import NodeInfo
from loadstone.protocols.openai_server import OpenAiServer
from loadstone.sdk.errors import InputError, LoadstoneError, RunError
from loadstone.sdk.model import Description, Resources
from loadstone.sdk.protocol import Request
from loadstone.sdk.signature import Arrays, Signature
from loadstone.toolkit.cache import fingerprint
from loadstone.trial.dispatch_settings import DispatchSettings, NodeSettings, RequestSettings, Window, WindowOrigin
from loadstone.trial.messages import ServerTotals, Sized
from loadstone.trial.result import Telemetry
from loadstone.trial.target import Target
from loadstone.trial.untimed import UntimedSink
from loadstone.worker.system import System

_log = logging.getLogger("loadstone")

_MOST_ENCODED_BYTES = 512 << 20
# A burst past either of these takes long enough to be announced.
_NOTICEABLE_SECONDS = 0.25
_NOTICEABLE_BURST = 1000


class RemoteSystem(System):
    def __init__(self, config: Config, sweeping: bool) -> None:
        super().__init__(config)
        options = config.nodes
        self._sweeping = sweeping
        self._reference: Host | None = None
        configured: Description | None = config.model.create().describe() if config.model else None
        assert config.dataset is not None
        ready_made = config.dataset.kind == "requests"
        several_items = options.batch > 1 or getattr(config.dataset.options(), "batched", False)
        # A recommender's samples each hold many candidates.
        several_items = several_items or bool(configured and configured.tables)
        self._nodes = nodes = [
            connect(url, options, configured, ready_made=ready_made, several_items=several_items)
            for url in options.urls
        ]
        # OpenAI's routes give a server no name, so there its URL must do.
        warnings = check_alike(nodes, under_rules=config.rules is not None and not config.generates)
        self._info = info = next((node.info for node in nodes if node.info), None)
        if info and configured:
            warnings += _compare_models(config, configured, info)
        description = self._describe_model(configured)
        self.open_data(description, nodes[0].signature, lambda sample: None)
        self.announce(description.caveats)

        self._largest, self._usual = self._choose_samples()
        requests = RequestSettings(self._encode_ahead(), options.batch, options.compression)
        self._dispatcher = self._create_dispatcher()
        self._probe = UntimedSink(self._check_outputs)
        self._dispatcher.start(self._probe)
        self._output_bytes = 0
        self._answered_nothing = False
        self._probes_sent = 0
        # The numbers of the nodes whose first sample failed.
        self._failing: set[int] = set()
        settings = tuple(self._check_node(number, node) for number, node in enumerate(nodes))
        if self._answered_nothing and not info:
            warnings.append(
                "Every output of the first reply was empty. The model's shapes allow that, as for a detector that "
                "finds nothing, but a broken server answers alike. Check it with data for which it has an answer."
            )
        self.workload = self.describe_workload(
            system_name([node.label for node in nodes]),
            Resources(resolved=info.resolved if info else {}),
            dispatch=DispatchSettings(options.protocol, options.balance, options.timeout, settings, requests),
            node_systems=tuple(node.info.system if node.info else None for node in nodes),
            warnings=tuple(warnings),
            checks_sent=len(nodes) + (len(nodes) - len(self._failing) if self._usual != self._largest else 0),
        )

    def load_model(self) -> str | None:
        return self._info.fingerprint if self._info else None

    def load(self) -> dict[str, str | None]:
        fingerprints = super().load()
        if self._config.generates or not self._info:
            # So that a run is never taken up in place of one that asked for another model, or in another way.
            nodes = self._config.nodes.model_dump(mode="json")
            fingerprints["request"] = fingerprint({key: nodes.get(key) for key in ("model", "version", "body")})
        return fingerprints

    def reference_host(self) -> Host | None:
        if self._reference is None and self._config.model:
            self._reference = Host(self._config.model.on_device("cpu"))
            self._reference.load()
        return self._reference

    def server_totals(self) -> ServerTotals | None:
        """Adds up the nodes' own statistics, if every node gives them."""
        try:
            reported = [None if node.info else node.protocol.statistics(node.endpoint.ask) for node in self._nodes]
        except LoadstoneError:
            return None
        totals = [ServerTotals(*figures) for figures in reported if figures]
        if len(totals) < len(reported):
            return None
        return ServerTotals(*map(sum, zip(*totals, strict=True)))

    def node_telemetry(self, began: int, ended: int) -> list[Telemetry]:
        in_use = self._nodes[: len(self._dispatcher.queues)]
        return [telemetry for node in in_use if (telemetry := node.telemetry(began, ended))]

    def name(self) -> str:
        return system_name([node.ask_name() for node in self._nodes]) if self._config.rules else self.workload.name

    def target(self, settings: DispatchSettings) -> Target:
        return self._dispatcher.use(settings)

    def size_windows(self) -> Sized:
        dispatch = self.workload.dispatch
        assert dispatch is not None
        nodes = tuple(self._size_window(number, node) for number, node in enumerate(dispatch.nodes))
        return Sized(replace(dispatch, nodes=nodes, may_saturate=True), self._probes_sent)

    def _choose_samples(self) -> tuple[int, int]:
        """Gives the largest sample, which a size limit would refuse first, and the one to size windows with."""
        largest = max(self.library.samples, key=lambda index: _size(self.library.samples[index]))
        return largest, largest

    def _create_dispatcher(self) -> Dispatcher:
        # A data set that names its outputs checks their shapes itself, and they may follow the content.
        return Dispatcher(self._nodes, self._config.nodes, fixed_shapes=not self.library.dataset.outputs)

    def _request_for(self, node: RemoteNode, index: int) -> Request:
        return node.encode(self.library.samples[index])

    def _describe_model(self, configured: Description | None) -> Description:
        """Joins what the `model` section says to what the nodes say."""
        first = self._nodes[0]
        served = self._info.served() if self._info else None
        name = first.protocol.model if isinstance(first.protocol, OpenAiServer) else self._config.nodes.model
        description = configured or served or Description(name=name or first.label)
        if served:
            # What is true of the weights, and what was learnt by running them, is the nodes' to say.
            theirs = ("trained", "caveats", "calibration", "axis_names", "axis_ranges", "longest")
            description = description.model_copy(update={field: getattr(served, field) for field in theirs})
        if isinstance(first.protocol, OpenAiServer):
            description = description.model_copy(update={"task": first.protocol.task})
        if not served:
            # Where someone else's server cuts an input is not known.
            description = description.model_copy(update={"longest": None})
        if first.signature.all_inputs:
            description = description.model_copy(update={"signature": first.signature})
        if not served and could_batch(first.signature):
            description = description.model_copy(update={"axis_names": _one_row_each(first.signature)})
        return description.model_copy(update={"takes_files": first.protocol.takes_files})

    def _check_node(self, number: int, node: RemoteNode) -> NodeSettings:
        """Sends one real sample down the timed path, so that a wrong model or protocol shows before timing."""
        given, info, sample = self._config.nodes.max_in_flight, node.info, self.library.samples[self._largest]
        sockets = max(1, connection_limit() // len(self._nodes))
        ceilings = [Window(LARGEST_WINDOW, WindowOrigin.MOST), Window(sockets, WindowOrigin.FILES)]
        if info:
            ceilings.append(Window(min(info.queue_limit, max(1, info.max_connections // 2)), WindowOrigin.NODE))
        ceiling = min(ceilings, key=lambda window: window.size)
        path, headers, body = self._request_for(node, self._largest)
        with naming_node_in_errors(node.endpoint.url):
            if given and given > sockets:
                raise InputError(f"`ulimit -n` allows {sockets} connections a node. Lower nodes.max_in_flight.")
            began = time.perf_counter()
            self._dispatcher.submit_to(number, [sample])
            if fault := self._probe.first_fault(1):
                advice = advise(fault, node.protocol, (node.endpoint.prefix + path, headers, body))
                message = f"a first sample failed ({fault}). {advice}"
                if not self._sweeping or is_our_mistake(fault):
                    raise RunError(message)
                _log.warning("node %s: %s", node.endpoint.url, message)
                self._failing.add(number)
            elif self._usual != self._largest:
                began = time.perf_counter()
                self._dispatcher.submit_to(number, [self.library.samples[self._usual]])
                self._probe.first_fault(1)
        round_trip = time.perf_counter() - began
        window = Window(given, WindowOrigin.GIVEN) if given else Window(1, WindowOrigin.LOAD)
        width = min(info.width if info else 1, given or ceiling.size)
        return NodeSettings(
            name=node.label,
            url=node.endpoint.url,
            window=window,
            ceiling=ceiling,
            width=width,
            round_trip=round_trip,
            payload=len(body) + self._output_bytes,
            engine=info.engine if info else None,
        )

    def _size_window(self, number: int, node: NodeSettings) -> NodeSettings:
        if node.window.origin is WindowOrigin.GIVEN:
            return node if node.engine else replace(node, width=node.max_in_flight)
        if number in self._failing:
            return node
        if (info := self._nodes[number].info) and info.generates:
            # It has said how many slots it has, and bursts of long replies would take minutes to find that.
            return replace(
                node,
                window=min(
                    Window(2 * info.width, WindowOrigin.SATURATES), node.ceiling, key=lambda window: window.size
                ),
            )
        window, width = self._find_window(node, partial(self._send_burst, number, node))
        if window.origin is WindowOrigin.ERRORS:
            self._dispatcher.close_idle()
            # The node may still be working on what failed.
            time.sleep(node.round_trip)
        return replace(node, window=window, width=min(window.size, max(width, node.width)))

    def _find_window(self, node: NodeSettings, send_burst: SendBurst) -> tuple[Window, int]:
        return find_window(node, self._config.nodes.timeout, send_burst)

    def _send_burst(self, number: int, node: NodeSettings, count: int) -> list[float] | None:
        if node.round_trip > _NOTICEABLE_SECONDS or count > _NOTICEABLE_BURST:
            _log.info("Trying %s requests at once on %s, to size nodes.max_in_flight.", f"{count:,}", node.name)
        self._probe.round_trips = []
        self._probes_sent += count
        self._dispatcher.submit_to(number, [self.library.samples[self._usual]] * count)
        return None if self._probe.first_fault(count) else self._probe.round_trips

    def _check_outputs(self, outputs: Arrays) -> None:
        self.library.reply(self._largest, outputs)
        self._output_bytes = _size(outputs)
        self._answered_nothing = self._nodes[0].protocol.tensors and not any(array.size for array in outputs.values())

    def _encode_ahead(self) -> bool:
        """Has requests made as samples load, if no rules apply, every node takes the same bytes, and they fit."""
        samples, first = self.library.samples, self._nodes[0]
        try:
            requests = {node.encode(samples[self._largest]) for node in self._nodes}
        except InputError as error:
            raise InputError(
                f"{self.library.dataset.locate(self._largest)} cannot be sent: {str(error).rstrip('.')}."
            ) from error
        if self._config.rules or len(requests) > 1:
            return False
        _, _, largest_body = requests.pop()
        if len(largest_body) * len(samples) > _MOST_ENCODED_BYTES:
            return False
        self.library.finish_with(first.encode.ahead)
        return True


def _compare_models(config: Config, configured: Description, info: NodeInfo) -> list[str]:
    """Refuses a `model` section that does not fit the nodes' model, and gives warnings about lesser differences."""
    served = info.served()
    if served and not _same_interface(configured, served):
        raise InputError(
            f"the `model` section describes {configured.name}, but the nodes serve {served.name}, whose "
            "inputs, outputs, tokenizer or tables differ. Correct that section, or remove it."
        )
    if served and configured.name != served.name:
        return [f"The nodes serve {served.name}, not the `model` section's {configured.name}."]
    # Nodes that this command started were given this very section.
    if config.model is None or config.nodes.local or config.cluster:
        return []
    ours = config.model.option_digests()
    differing = [key for key, digest in info.option_digests.items() if ours.get(key, digest) != digest]
    if not differing:
        return []
    return [
        f"The nodes serve {info.model_summary()}, which is what is measured. The `model` section "
        f"has another {' and '.join(differing)}."
    ]


def _one_row_each(signature: Signature) -> dict[str, tuple[str, ...]]:
    """Names the first axis of each table or stack, so that a generated sample is one row of it, and not a batch."""
    return {
        name: ("batch", *[""] * (len(tensor.shape) - 1))
        for name, tensor in signature.all_inputs.items()
        if tensor and any(other and len(other.shape) > 1 for other in signature.all_inputs.values())
    }


def _size(sample: Arrays) -> int:
    return sum(sum(map(len, array.flat)) if array.dtype.hasobject else array.nbytes for array in sample.values())


def _same_interface(configured: Description, served: Description) -> bool:
    ours, theirs = configured.signature, served.signature
    # A node that has tried the model out may have found that it has no batch axis, and its shapes then have one more.
    without_batch = ours.batched and not theirs.batched and list(ours.inputs) == list(theirs.inputs)
    # A released node does not tell of spare outputs, and one that pads may make a mask optional.
    main_outputs = {name: tensor for name, tensor in ours.outputs.items() if name not in ours.spare_outputs}
    same_inputs = theirs.inputs.items() <= ours.inputs.items() <= theirs.all_inputs.items()
    same = same_inputs and ours.batched == theirs.batched and theirs.outputs in (ours.outputs, main_outputs)
    return (same or without_batch) and (configured.tokenizer, configured.tables) == (served.tokenizer, served.tables)
