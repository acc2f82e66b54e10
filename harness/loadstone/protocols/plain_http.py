"""The `http` client, for a team's own endpoint."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson

from loadstone.errors import InputError
from loadstone.plugins.protocol import JSON_HEADERS, Ask, Protocol, Request, ServerOptions
from loadstone.plugins.signature import Arrays, Signature
from loadstone.protocols.instances import nested
from loadstone.protocols.json_values import parse_object, to_json


class PlainHttp(Protocol):
    """Posts ready-made bodies, or samples as JSON objects, to any URL. `nodes.expect` decides success."""

    tensors = False

    def __init__(self, options: ServerOptions) -> None:
        super().__init__(options)
        status = options.expect.status
        self.statuses = (status,) if isinstance(status, int) else tuple(status)
        self._key = options.expect.key

    def signature(self, ask: Ask, described: Signature) -> Signature:
        if not self._key:
            logging.getLogger("loadstone").warning(
                "Only the status of replies is checked. nodes.expect.key checks their content."
            )
        return Signature()

    def ready_made(self, body: bytes) -> Request:
        return "/", JSON_HEADERS, body

    def encode(self, sample: Arrays) -> Request:
        document = {name: nested(array[0, ...] if len(array) == 1 else array) for name, array in sample.items()}
        return self.ready_made(to_json(document, list(sample.values())))

    def decode(self, headers: Mapping[bytes, bytes], body: bytes) -> Arrays:
        if self._key:
            value: Any = parse_object(body)
            for part in [self._key] if self._key in value else self._key.split("."):
                if not isinstance(value, dict) or (value := value.get(part)) is None:
                    raise InputError(f"the body has no `{self._key}`; it starts {body[:80]!r}.")
            body = orjson.dumps(value)
        return {"body": np.frombuffer(body, np.uint8)[None]}
