"""Speaks to a team's own endpoint, as the protocol `http`."""

import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from loadstone.protocols.instances import nested
from loadstone.protocols.json_values import ERROR_KEYS, is_empty, parse_json, parse_object, refuse_error, to_json
from loadstone.sdk.errors import InputError
from loadstone.sdk.protocol import JSON_HEADERS, Ask, Protocol, Request, ServerOptions
from loadstone.sdk.signature import Arrays, Signature

# The one output of a reply: its bytes, or those of the JSON under `nodes.expect.key`.
BODY = "body"
_NOTHING = (b"", b"{}", b"[]", b'""', b"null")
# Accepted and No Content, which need no body.
_BODILESS_STATUSES = {202, 204}


class PlainHttp(Protocol):
    """Posts ready-made bodies, or samples as JSON objects, to any URL. `nodes.expect` decides success."""

    tensors = False

    def __init__(self, options: ServerOptions) -> None:
        super().__init__(options)
        status = options.expect.status
        self.statuses = (status,) if isinstance(status, int) else tuple(status)
        self._key = options.expect.key
        self._needs_body = _BODILESS_STATUSES.isdisjoint(self.statuses)

    def signature(self, ask: Ask, described: Signature) -> Signature:
        if not self._key:
            logging.getLogger("loadstone").warning(
                "Only the status of replies is checked, and that they are neither empty nor an error. "
                "nodes.expect.key checks their content."
            )
        return Signature()

    def ready_made(self, body: bytes) -> Request:
        return "/", JSON_HEADERS, body

    def encode(self, sample: Arrays) -> Request:
        document = {name: nested(array[0, ...] if len(array) == 1 else array) for name, array in sample.items()}
        return self.ready_made(to_json(document, list(sample.values())))

    def decode(self, headers: Mapping[bytes, bytes], body: bytes) -> Arrays:
        if self._key:
            body = _sorted_json(self._expected_value(self._key, body), body)
        elif self._needs_body and body.strip() in _NOTHING:
            raise InputError(f"the body is empty ({body!r:.20}). If that is a success, add 204 to nodes.expect.status.")
        elif b'"error' in body:
            # Other bodies are not parsed, since that would be in the latency.
            _refuse_errors_in(parse_body(body))
        return {BODY: np.frombuffer(body, np.uint8)[None]}

    def _expected_value(self, key: str, body: bytes) -> Any:
        value: Any = parse_object(body)
        for part in [key] if key in value else key.split("."):
            if not isinstance(value, dict) or value.get(part) is None:
                _refuse_errors_in(value)
                raise InputError(f"the body has no `{key}`; it starts {body[:80]!r}.")
            if part not in ERROR_KEYS:
                refuse_error(value)
            value = value[part]
        if is_empty(value):
            raise InputError(f"the body has an empty `{key}`; it starts {body[:80]!r}.")
        _refuse_errors_in(value)
        return value


def parse_body(body: bytes) -> Any:
    """Parses a body as JSON, or else takes it as one string."""
    with suppress(InputError):
        return parse_json(body)
    return body.decode(errors="replace").strip()


def _sorted_json(value: Any, body: bytes) -> bytes:
    """Writes a value that was parsed from `body` as JSON, with its keys in order."""
    text = orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    # orjson writes NaN and Infinity as null.
    if b"null" in text and (b"NaN" in body or b"Infinity" in body):
        return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()
    return text


def _refuse_errors_in(value: Any) -> None:
    """Raises InputError if an object reports an error, or one in a list with an object for each item does."""
    if isinstance(value, dict):
        refuse_error(value)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for entry in value:
            _refuse_errors_in(entry)
