"""The worker's set-up when the model is on nodes."""

import logging
import re
import time

from loadstone.config.schema import Config
from loadstone.dispatch.dispatcher import Dispatcher
from loadstone.dispatch.peer import Peer, about, check_alike, meet, system_name
from loadstone.dispatch.settings import DispatchSettings, NodeSettings, find_limit
from loadstone.engine.host import Host
from loadstone.errors import InputError, RunError
from loadstone.machine import connection_limit
from loadstone.plugins.model import Description, Resources
from loadstone.rehearsal import Rehearsal
from loadstone.target import Target
from loadstone.worker.bench import Bench


class RemoteBench(Bench):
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
        elif info and config.model and not nodes.local:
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

        # A data set that names its outputs checks their shapes itself, and they may follow the content.
        self._dispatcher = Dispatcher(peers, nodes, fixed_shapes=not self.library.dataset.outputs)
        self._dispatcher.start(probe := Rehearsal(lambda outputs: self.library.reply(0, outputs)))
        settings = tuple(self._size(number, peer, probe) for number, peer in enumerate(peers))
        self.workload = self.describe_workload(
            system_name([peer.label for peer in peers]),
            Resources(resolved=info.resolved if info else {}),
            dispatch=DispatchSettings(nodes.protocol, nodes.balance, nodes.timeout, settings),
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

    def name(self) -> str:
        return system_name([peer.ask_name() for peer in self._peers]) if self._config.rules else self.workload.name

    def target(self, settings: DispatchSettings) -> Target:
        for lane, node in zip(self._dispatcher.lanes, settings.nodes, strict=True):
            lane.limit = node.max_in_flight
        return self._dispatcher

    def _size(self, number: int, peer: Peer, probe: Rehearsal) -> NodeSettings:
        nodes, info = self._config.nodes, peer.info
        sockets = max(1, connection_limit() // len(self._peers))
        with about(peer.endpoint.url):
            if (nodes.max_in_flight or 0) > sockets:
                raise InputError(f"`ulimit -n` allows {sockets} connections a node. Lower nodes.max_in_flight.")
            latency = self._time(number, probe, 1)
            room = min(sockets, info.queue_limit, info.max_connections // 2 or 1) if info else sockets
            limit = nodes.max_in_flight or find_limit(
                latency,
                nodes.timeout,
                room,
                info.width if info else None,
                lambda samples: self._time(number, probe, samples),
            )
        width = min(limit, info.width) if info else limit
        return NodeSettings(peer.label, peer.endpoint.url, limit, width, info.engine if info else None)

    def _time(self, node: int, probe: Rehearsal, samples: int) -> float:
        """Sends a real sample down the timed path, so that a wrong model or protocol shows before timing."""
        began = time.perf_counter()
        self._dispatcher.submit_to(node, [self.library.samples[0]] * samples)
        if fault := probe.first_fault(samples):
            message = (
                f"a first sample failed ({fault}). Check nodes.protocol, nodes.model, nodes.timeout and the node's log."
            )
            # A refused request is our own mistake, and measuring it would tell nothing.
            if not self._sweeping or re.match(r"bad_request|http_error: HTTP 4", fault):
                raise RunError(message)
            logging.getLogger("loadstone").warning("node %s: %s", self._peers[node].endpoint.url, message)
        return time.perf_counter() - began


def _interface(model: Description) -> object:
    return model.signature, model.tokenizer, model.tables
