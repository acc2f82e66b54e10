"""The two timed routes: from a request to a checked sample, and from its outputs to a reply."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import orjson

from loadstone.binding import Binding
from loadstone.config.schema import Bind
from loadstone.errors import InputError
from loadstone.node.connection import Exchange
from loadstone.plugins.model import Model
from loadstone.plugins.protocol import JSON_HEADERS
from loadstone.plugins.signature import Arrays, Signature
from loadstone.protocols import kserve_codec, mlperf_json

Encode: TypeAlias = Callable[[Arrays], tuple[kserve_codec.Headers, bytes]]
Route: TypeAlias = Callable[[Exchange], tuple[Arrays, Encode]]

MAX_ITEMS = 1 << 16
_ONLY_BINARY = {"binary_data_output": True}


class Inference:
    """Each route raises InputError for a bad request, which therefore never reaches a batch."""

    def __init__(self, name: str, model: Model, signature: Signature) -> None:
        self._name = name
        self._model = model
        self._signature = signature
        self._all_binary = partial(kserve_codec.encode_binary, "outputs", fields=orjson.dumps({"model_name": name}))

    def kserve(self, exchange: Exchange) -> tuple[Arrays, Encode]:
        sample, request = kserve_codec.decode("inputs", exchange.headers, exchange.body)
        self._signature.check(sample)
        self._check(sample)
        if len(request) == 2 and request.get("parameters") == _ONLY_BINARY:
            return sample, self._all_binary
        return sample, self._as_requested(request)

    def mlperf(self, exchange: Exchange) -> tuple[Arrays, Encode]:
        query = mlperf_json.decode_query(exchange.body)
        sample = Binding(Bind(), self._signature, list(query), ()).inputs(query)
        self._check(sample)
        return sample, lambda outputs: (JSON_HEADERS, mlperf_json.encode_result(outputs))

    def _check(self, sample: Arrays) -> None:
        if (items := max(map(len, sample.values()))) > MAX_ITEMS:
            raise InputError(f"the request has {items:,} items, and a node takes at most {MAX_ITEMS:,}.")
        self._model.check(sample)

    def _as_requested(self, request: Mapping[str, Any]) -> Encode:
        fields = {"model_name": self._name}
        if request.get("id") is not None:
            if not isinstance(request["id"], str):
                raise InputError("`id` must be a string.")
            fields["id"] = request["id"]
        all_binary = _flag(request, "binary_data_output", False)
        listed = request.get("outputs") or []
        if not isinstance(listed, list) or not all(isinstance(entry, dict) and "name" in entry for entry in listed):
            raise InputError("`outputs` must be a list of objects, each with a `name`.")
        wanted = {str(entry["name"]): _flag(entry, "binary_data", all_binary) for entry in listed}
        if self._signature.outputs:
            _check_known(wanted, self._signature.outputs)

        def encode(outputs: Arrays) -> tuple[kserve_codec.Headers, bytes]:
            _check_known(wanted, outputs)
            forms = wanted or dict.fromkeys(outputs, all_binary)
            binary = [name for name in forms if forms[name]]
            return kserve_codec.encode_mixed("outputs", {name: outputs[name] for name in forms}, fields, binary)

        return encode


def _flag(holder: Mapping[str, Any], name: str, default: bool) -> bool:
    parameters = holder.get("parameters")
    return bool(parameters.get(name, default)) if isinstance(parameters, dict) else default


def _check_known(wanted: Mapping[str, bool], outputs: Mapping[str, Any]) -> None:
    for name in wanted:
        if name not in outputs:
            raise InputError(f"the model has no output '{name:.60}'; it has {list(outputs)}.")
