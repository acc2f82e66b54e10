"""Speaks the protocol of MLPerf's BERT reference, for the client and the node: one item as JSON to `/predict/`."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from loadstone.protocols.json_values import parse_object, parse_reply, to_array, to_json
from loadstone.protocols.sliced_json import SLICE_VALUES, sliced_json
from loadstone.sdk.errors import InputError
from loadstone.sdk.protocol import JSON_HEADERS, Ask, Protocol, Request
from loadstone.sdk.signature import Arrays, Signature

_LOGITS = ("start_logits", "end_logits")


class MlperfJson(Protocol):
    """MLPerf's reference network protocol, with the data set's own array names."""

    def ready(self, ask: Ask) -> bool:
        return ask("POST", "/getname/")[0] != 503

    def name(self, ask: Ask) -> str | None:
        status, body = ask("POST", "/getname/")
        with suppress(InputError):
            if status == 200 and isinstance(name := parse_object(body).get("name"), str):
                return name
        return None

    def signature(self, ask: Ask, described: Signature) -> Signature:
        # The reference server wants every array of the sample, under the data set's names.
        return Signature()

    def ready_made(self, body: bytes) -> Request:
        return "/predict/", JSON_HEADERS, body

    def encode(self, sample: Arrays) -> Request:
        if any(len(array) != 1 for array in sample.values()):
            raise InputError("mlperf-json carries one item a request, and this sample has more. Use kserve-http.")
        query = {name: array[0, ...] for name, array in sample.items()}
        return self.ready_made(to_json({"query": query}, list(query.values())))

    def decode(self, headers: Mapping[bytes, bytes], body: bytes) -> Arrays:
        document = parse_reply(body)
        if "result" not in document:
            raise InputError(f"the body has no `result`; it starts {body[:80]!r}.")
        named = document["result"] if isinstance(document["result"], dict) else {"result": document["result"]}
        arrays = {name: to_array(name, values)[None] for name, values in named.items()}
        # JSON has no types, and the reference reads its floats as float32.
        return {name: array.astype("f4") if array.dtype.kind == "f" else array for name, array in arrays.items()}


def decode_query(body: bytes) -> Arrays:
    return {name: to_array(name, values)[None] for name, values in query_of(parse_object(body)).items()}


def query_of(document: Mapping[str, object]) -> dict[str, Any]:
    query = document.get("query")
    if not isinstance(query, dict) or not query:
        raise InputError('the body must be {"query": {NAME: VALUES, ...}}.')
    return query


def encode_result(outputs: Arrays) -> bytes:
    """Writes a reply as the reference does: logits in pairs, a lone output bare, and others under their names."""
    items = {name: array[0, ...] for name, array in outputs.items()}
    if set(items) == set(_LOGITS):
        items = {"pairs": np.stack([items[name] for name in _LOGITS], axis=-1)}
    arrays = list(items.values())
    if sum([array.size for array in arrays]) > SLICE_VALUES:
        written = {name: sliced_json(array) for name, array in items.items()}
        return to_json({"result": written.popitem()[1] if len(written) == 1 else written}, [])
    return to_json({"result": arrays[0] if len(arrays) == 1 else items}, arrays)
