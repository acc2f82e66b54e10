"""Gets to know each node before timing: waits for it, and asks its name, its model and its signature."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from pydantic import ValidationError

from loadstone.config.network import Nodes
from loadstone.dispatch.batch_axis import could_batch, with_batch_axis, without_batch_axis
from loadstone.dispatch.encoder import Encoder
from loadstone.dispatch.endpoint import Endpoint
from loadstone.dispatch.redaction import SECRETS, redact
from loadstone.protocols.http_requests import HttpOptions
from loadstone.protocols.kserve_metadata import NeedsReadyMadeError
from loadstone.protocols.node_info import INFO_PATH, TELEMETRY_PATH, NodeInfo
from loadstone.protocols.openai_generation import OpenAiGeneration
from loadstone.protocols.openai_server import OpenAiOptions, OpenAiServer
from loadstone.protocols.plain_http import PlainHttp
from loadstone.sdk.errors import InputError, LoadstoneError, RunError, explain
from loadstone.sdk.model import Description
from loadstone.sdk.protocol import Protocol, ServerOptions
from loadstone.sdk.signature import Signature
from loadstone.sdk.units import duration_text, rough_duration
from loadstone.toolkit.registry import PROTOCOLS
from loadstone.trial.result import Telemetry

_log = logging.getLogger("loadstone")

_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class RemoteNode:
    endpoint: Endpoint
    protocol: Protocol
    # None when the server gives none.
    name: str | None
    signature: Signature
    # Only Loadstone's own nodes have it.
    info: NodeInfo | None
    encode: Encoder

    @property
    def label(self) -> str:
        return self.name or self.endpoint.url

    def telemetry(self, began: int, ended: int) -> Telemetry | None:
        """Asks a Loadstone node what its machine did between two times on our clock."""
        if self.info is None:
            return None
        # Sent as milliseconds before now, so that the two clocks need not agree.
        window = "/".join(str((time.perf_counter_ns() - moment) // 10**6) for moment in (began, ended))
        try:
            _, body = self.endpoint.ask("GET", f"{TELEMETRY_PATH}/{window}")
            return Telemetry.model_validate_json(body).model_copy(update={"node": self.label})
        except (LoadstoneError, ValidationError):
            return None

    def ask_name(self) -> str:
        """Asks the node its name again, as MLPerf's network rules want for every test."""
        with naming_node_in_errors(self.endpoint.url):
            info = _ask_info(self.endpoint) if self.info else None
            fingerprint = info.fingerprint if info else None
            if self.info and fingerprint != self.info.fingerprint:
                raise RunError("it no longer holds the model that it held at the start. Run again.")
            return _name(self.endpoint, self.protocol, info) or self.endpoint.url


@contextmanager
def naming_node_in_errors(url: str) -> Iterator[None]:
    """Names the node in any error, and masks secrets in it, since it may quote what the node said."""
    try:
        yield
    except Exception as error:
        kind = InputError if isinstance(error, InputError) else RunError
        raise kind(f"node {url}: {redact(explain(error))}") from None


def connect(
    url: str, options: Nodes, described: Description | None, *, ready_made: bool = False, several_items: bool = False
) -> RemoteNode:
    """Waits until the node is ready, and learns what it serves.

    `described` comes from the `model` section. The flags say what the config does of the data set's samples.
    """
    protocol_class: type[Protocol] = PROTOCOLS.find(options.protocol)
    with naming_node_in_errors(url):
        endpoint = endpoint_for(url, options, protocol_class.transport)
    with naming_node_in_errors(endpoint.url):
        endpoint.await_open()
        info = _ask_info(endpoint) if protocol_class.transport == "http" else None
        protocol_options = options.protocol_options()
        if info and info.generates:
            if not issubclass(protocol_class, OpenAiGeneration):
                raise InputError(f"it serves a language model, not {options.protocol}. Add --protocol openai-chat.")
        elif info:
            if options.model and options.model != info.model:
                raise InputError(f"it serves the model '{info.model}', not '{options.model}'. Remove nodes.model.")
            protocol_options = protocol_options.model_copy(update={"model": info.model})
        protocol = _create_protocol(protocol_class, protocol_options, options)
        info = _await_ready(endpoint, protocol, info)
        description = info.served() if info and info.description else described
        try:
            signature = protocol.signature(endpoint.ask, description.signature if description else Signature())
        except NeedsReadyMadeError:
            if not ready_made:
                raise
            signature = Signature()
        # Loadstone's own nodes always take that axis, and remove it themselves for a model that has none.
        item_axis = signature.batched or info is not None
        if info is None and protocol.tensors:
            if options.batch_axis == "none":
                # Where no shape is declared, requests stay as they are, and only the outputs are read otherwise.
                item_axis = item_axis and not any(signature.all_inputs.values())
                signature = without_batch_axis(signature)
            elif options.batch_axis == "first" or (several_items and could_batch(signature)):
                signature, item_axis = with_batch_axis(signature), True
        name = _name(endpoint, protocol, info)
        return RemoteNode(endpoint, protocol, name, signature, info, Encoder(protocol, options, item_axis=item_axis))


def check_alike(nodes: Sequence[RemoteNode], *, under_rules: bool) -> list[str]:
    """Refuses nodes that cannot count as one system, and gives warnings about lesser doubts."""
    _require_one_model(nodes)
    doubts = []
    if under_rules:
        doubts += [f"node {node.endpoint.url} gives no name" for node in nodes if not node.name]
    for name in dict.fromkeys(node.name for node in nodes if node.name):
        urls = [node.endpoint.url for node in nodes if node.name == name]
        if len(urls) > 1:
            doubts.append(f"the nodes {' and '.join(urls)} are both named '{name}'")
    if doubts and under_rules:
        raise InputError(f"{doubts[0]}, and the rules need a unique name for each. Start each with its own --name.")
    return [f"{doubt[0].upper()}{doubt[1:]}, so they may be one node." for doubt in doubts]


def system_name(names: Sequence[str]) -> str:
    """Gives the name that LoadGen logs. The network rules want every node's name, and the words `Network SUT`."""
    return f"Network SUT: {names[0]}" if len(names) == 1 else f"Multi-node Network SUT: {', '.join(names)}"


def _require_one_model(nodes: Sequence[RemoteNode]) -> None:
    ours = [(node.endpoint.url, node.info) for node in nodes if node.info]
    for url, info in ours:
        first_url, first_info = ours[0]
        if info.fingerprint != first_info.fingerprint:
            raise InputError(
                f"the nodes hold different models: {first_url} has {first_info.model_summary()}, and {url} has "
                f"{info.model_summary()}. Serve the same model section on each."
            )
    asked_for = {node.protocol.model for node in nodes if isinstance(node.protocol, OpenAiServer)}
    if len(asked_for) > 1:
        raise InputError(
            f"the nodes list different models: {' and '.join(sorted(asked_for))}. Serve the same model on each or, "
            "if those are names for one, give --model."
        )
    for node in nodes:
        if node.signature != nodes[0].signature:
            raise InputError(
                f"the nodes {nodes[0].endpoint.url} and {node.endpoint.url} differ in their inputs or outputs. "
                "Serve the same model on each."
            )


def _create_protocol(protocol_class: type[Protocol], own_options: ServerOptions, options: Nodes) -> Protocol:
    if issubclass(protocol_class, OpenAiServer):
        assert isinstance(own_options, OpenAiOptions)
        return protocol_class(own_options, options.request_path())
    if not issubclass(protocol_class, PlainHttp):
        return protocol_class(own_options)
    assert isinstance(own_options, HttpOptions)
    if own_options.body_format == "multipart" and "content-type" in map(str.lower, options.headers):
        raise InputError(
            "a multipart Content-Type names the boundary that Loadstone chose. Remove it from nodes.headers."
        )
    protocol = protocol_class(own_options, options.request_path() or "/")
    for secret in protocol.requests.secrets:
        SECRETS.add(secret)
    return protocol


def _await_ready(endpoint: Endpoint, protocol: Protocol, info: NodeInfo | None) -> NodeInfo | None:
    """Waits for the node, and gives what a Loadstone node then says about itself."""
    patience = endpoint.options.ready_timeout
    deadline = time.monotonic() + patience
    announced = False
    while (info and not info.ready) or not protocol.ready(endpoint.ask):
        if time.monotonic() > deadline:
            raise RunError(
                f"it was still not ready after {rough_duration(patience)}. See its log, check "
                f"nodes.model, or set nodes.ready_timeout: {duration_text(5 * patience)}."
            )
        if not announced:
            _log.info("Waiting up to %s for %s to be ready.", rough_duration(patience), endpoint.url)
            announced = True
        time.sleep(_POLL_SECONDS)
        if info:
            info = _ask_info(endpoint)
    return info


def endpoint_for(url: str, options: Nodes, transport: str) -> Endpoint:
    if transport == "http":
        return Endpoint(url, options)
    from loadstone.dispatch.grpc import GrpcEndpoint

    return GrpcEndpoint(url, options)


def _ask_info(endpoint: Endpoint) -> NodeInfo | None:
    status, body = endpoint.fetch("GET", INFO_PATH)
    with suppress(ValidationError):
        if status == 200:
            return NodeInfo.model_validate_json(body)
    return None


def _name(endpoint: Endpoint, protocol: Protocol, info: NodeInfo | None) -> str | None:
    name = info.name if info else protocol.name(endpoint.ask)
    return redact((name or "")[:1000]).strip()[:200] or None
