"""Asks a server that was just started whether it is ready, so that the moment can be timed."""

from contextlib import suppress
from http import HTTPStatus

from pydantic import ValidationError

from loadstone.config.network import Nodes
from loadstone.dispatch.remote_node import endpoint_for
from loadstone.protocols.node_info import INFO_PATH, NodeInfo
from loadstone.protocols.openai_server import OpenAiServer
from loadstone.sdk.errors import RunError
from loadstone.sdk.protocol import Protocol
from loadstone.toolkit.registry import PROTOCOLS


class NoAnswerError(Exception):
    """Says that the port is open, but that nothing answers there yet, as with a container that is starting."""


class Readiness:
    """The worker asks again, but too late to time it: it first has libraries to import."""

    def __init__(self, url: str, options: Nodes) -> None:
        options = options.model_copy(update={"timeout": min(options.timeout, options.ready_timeout)})
        kind = PROTOCOLS.find(options.protocol)
        # Its list of models lies beside that path.
        path = [options.request_path()] if issubclass(kind, OpenAiServer) else []
        self._protocol: Protocol = kind(options.protocol_options(), *path)
        self._endpoint = endpoint_for(url, options, self._protocol.transport)

    def ready(self) -> bool:
        if self._protocol.transport == "http":
            status, body = self._ask("GET", INFO_PATH)
            with suppress(ValidationError):
                return NodeInfo.model_validate_json(body).ready
            # For a protocol with no check of its own, this is the only sign of a model that is still loading.
            if type(self._protocol).ready is Protocol.ready:
                return status != HTTPStatus.SERVICE_UNAVAILABLE
        return self._protocol.ready(self._ask)

    def _ask(self, method: str, path: str, body: bytes = b"") -> tuple[int, bytes]:
        ask = self._endpoint.fetch if path == INFO_PATH else self._endpoint.ask
        try:
            return ask(method, path, body)
        except RunError as error:
            raise NoAnswerError(str(error)) from None
