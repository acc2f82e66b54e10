"""Meets each node before timing: waits for it, and asks its name, its model and its signature."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from pydantic import ValidationError

from loadstone.config.network import Nodes
from loadstone.dispatch.endpoint import Endpoint
from loadstone.dispatch.redaction import redact
from loadstone.dispatch.requests import Encoder
from loadstone.protocols.node_info import INFO_PATH, TELEMETRY_PATH, NodeInfo
from loadstone.sdk.errors import InputError, LoadstoneError, RunError, explain
from loadstone.sdk.model import Description
from loadstone.sdk.protocol import Protocol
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
        """The window is sent as times before now, so the two clocks need not agree."""
        with suppress(LoadstoneError, ValidationError):
            if self.info:
                before = "/".join(str((time.perf_counter_ns() - moment) // 10**6) for moment in (began, ended))
                found = Telemetry.model_validate_json(self.endpoint.ask("GET", f"{TELEMETRY_PATH}/{before}")[1])
                return found.model_copy(update={"node": self.label})
        return None

    def ask_name(self) -> str:
        """A fresh round trip, which MLPerf's network rules want for every test."""
        with about(self.endpoint.url):
            info = _ask_info(self.endpoint) if self.info else None
            if self.info and (info and info.fingerprint) != self.info.fingerprint:
                raise RunError("it no longer holds the model that it held at the start. Run again.")
            return _name(self.endpoint, self.protocol, info) or self.endpoint.url


@contextmanager
def about(url: str) -> Iterator[None]:
    """Names the node in any error, and masks secrets in it, since it may quote what the node said."""
    try:
        yield
    except Exception as error:
        kind = InputError if isinstance(error, InputError) else RunError
        raise kind(f"node {url}: {redact(explain(error))}") from None


def meet(url: str, nodes: Nodes, described: Description | None) -> RemoteNode:
    kind: type[Protocol] = PROTOCOLS.find(nodes.protocol)
    with about(url):
        endpoint = _endpoint(url, nodes, kind.transport)
        endpoint.await_open()
        info = _ask_info(endpoint) if kind.transport == "http" else None
        if info and nodes.model and nodes.model != info.model:
            raise InputError(f"it serves the model '{info.model}', not '{nodes.model}'. Remove nodes.model.")
        protocol = kind(nodes.model_copy(update={"model": info.model}) if info else nodes)
        deadline = time.monotonic() + nodes.ready_timeout
        told = False
        while (info and not info.ready) or not protocol.ready(endpoint.ask):
            if time.monotonic() > deadline:
                raise RunError(
                    f"it was still not ready after {rough_duration(nodes.ready_timeout)}. See its log, check "
                    f"nodes.model, or set nodes.ready_timeout: {duration_text(5 * nodes.ready_timeout)}."
                )
            if not told:
                _log.info("Waiting up to %s for %s to be ready.", rough_duration(nodes.ready_timeout), url)
                told = True
            time.sleep(_POLL_SECONDS)
            info = _ask_info(endpoint) if info else None
        description = (info and info.description) or described
        signature = protocol.signature(endpoint.ask, description.signature if description else Signature())
        return RemoteNode(
            endpoint, protocol, _name(endpoint, protocol, info), signature, info, Encoder(protocol, signature, nodes)
        )


def check_alike(peers: Sequence[RemoteNode], *, under_rules: bool) -> list[str]:
    """Refuse nodes that cannot count as one system. Returns warnings."""
    ours = [(peer.endpoint.url, peer.info) for peer in peers if peer.info]
    for url, info in ours:
        if info.fingerprint != ours[0][1].fingerprint:
            raise InputError(
                f"the nodes hold different models: {ours[0][0]} has {ours[0][1].model_summary()}, and {url} has "
                f"{info.model_summary()}. Serve the same model section on each."
            )
    for peer in peers:
        if peer.signature != peers[0].signature:
            raise InputError(
                f"the nodes {peers[0].endpoint.url} and {peer.endpoint.url} differ in their inputs or outputs. "
                "Serve the same model on each."
            )
    faults = [f"node {peer.endpoint.url} gives no name" for peer in peers if under_rules and not peer.name]
    for name in dict.fromkeys(peer.name for peer in peers if peer.name):
        if len(urls := [peer.endpoint.url for peer in peers if peer.name == name]) > 1:
            faults.append(f"the nodes {' and '.join(urls)} are both named '{name}'")
    if faults and under_rules:
        raise InputError(f"{faults[0]}, and the rules need a unique name for each. Start each with its own --name.")
    return [f"{fault[0].upper()}{fault[1:]}, so they may be one node." for fault in faults]


def system_name(names: Sequence[str]) -> str:
    """What LoadGen logs. The network rules want every node's name, and the words `Network SUT`."""
    return f"Network SUT: {names[0]}" if len(names) == 1 else f"Multi-node Network SUT: {', '.join(names)}"


def _endpoint(url: str, nodes: Nodes, transport: str) -> Endpoint:
    if transport == "http":
        return Endpoint(url, nodes)
    from loadstone.dispatch.grpc import GrpcEndpoint

    return GrpcEndpoint(url, nodes)


def _ask_info(endpoint: Endpoint) -> NodeInfo | None:
    status, body = endpoint.fetch("GET", INFO_PATH)
    with suppress(ValidationError):
        if status == 200:
            return NodeInfo.model_validate_json(body)
    return None


def _name(endpoint: Endpoint, protocol: Protocol, info: NodeInfo | None) -> str | None:
    name = info.name if info else protocol.name(endpoint.ask)
    return redact((name or "")[:1000]).strip()[:200] or None
