"""Speaks to a team's own endpoint, as the protocol `http`."""

import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from loadstone.protocols.http_bodies import File
from loadstone.protocols.http_requests import HttpOptions, HttpRequests
from loadstone.protocols.json_paths import JsonPath
from loadstone.protocols.json_values import is_empty, parse_json, refuse_error
from loadstone.sdk.errors import InputError
from loadstone.sdk.protocol import READY_MADE, READY_MADE_FILE, Ask, Protocol, Request
from loadstone.sdk.signature import Arrays, Signature

# The one output of a reply: its bytes, or those of the JSON under `nodes.expect.key`.
BODY = "body"
_NOTHING = (b"", b"{}", b"[]", b'""', b"null")
# Accepted and No Content, which need no body.
_BODILESS_STATUSES = {202, 204}


class PlainHttp(Protocol):
    """Sends samples, files or ready-made bodies to any URL. `nodes.expect` decides success."""

    Options = HttpOptions
    options: HttpOptions
    tensors = False

    def __init__(self, options: HttpOptions, path: str = "/") -> None:
        """It is given `nodes.path`, since inputs may go into that."""
        super().__init__(options)
        self.http_method = options.method
        self.requests = HttpRequests(options, path)
        self.takes_files = options.body_format in ("multipart", "raw") or bool(self.requests.signature().inputs)
        status = options.expect.status
        self.statuses = (status,) if isinstance(status, int) else tuple(status)
        self._key = JsonPath(options.expect.key) if options.expect.key else None
        self._needs_body = _BODILESS_STATUSES.isdisjoint(self.statuses)

    def signature(self, ask: Ask, described: Signature) -> Signature:
        if not self._key:
            logging.getLogger("loadstone").warning(
                "Only the status of replies is checked, and that they are neither empty nor an error. "
                "nodes.expect.key checks their content."
            )
        return self.requests.signature()

    def ready_made(self, body: bytes) -> Request:
        return self.requests.for_json(body)

    def encode(self, sample: Arrays) -> Request:
        if READY_MADE_FILE in sample:
            name = sample[READY_MADE_FILE][0].decode(errors="replace")
            return self.requests.for_file(File(sample[READY_MADE][0], name))
        if READY_MADE in sample:
            return self.ready_made(sample[READY_MADE][0])
        return self.requests.for_sample(sample)

    def decode(self, headers: Mapping[bytes, bytes], body: bytes) -> Arrays:
        if self._key:
            body = _sorted_json(_expected_value(self._key, body), body)
        elif self._needs_body and body.strip() in _NOTHING:
            raise InputError(f"the body is empty ({body!r:.20}). If that is a success, add 204 to nodes.expect.status.")
        elif b'"error' in body:
            # Other bodies are not parsed, since that would be in the latency.
            _refuse_errors_in(parse_body(body))
        return {BODY: np.frombuffer(body, np.uint8)[None]}


def _expected_value(key: JsonPath, body: bytes) -> Any:
    value = key.pick(parse_json(body))
    if value is None:
        raise InputError(f"the body has no `{key.text}`; it starts {body[:80]!r}.")
    if is_empty(value):
        raise InputError(
            f"the body has an empty `{key.text}`; it starts {body[:80]!r}. "
            "If that is an answer, put another key in nodes.expect.key, and this one in bind.outputs."
        )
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
