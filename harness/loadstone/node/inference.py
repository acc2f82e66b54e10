"""Turns an inference request into a checked sample, and the sample's outputs into a reply."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import TypeAlias

import orjson
from pydantic import JsonValue

from loadstone.node.decoding import ARRAY_BYTES, bytes_held, decode_kserve, decode_mlperf, json_part
from loadstone.node.large_json import SLICE_BYTES, is_cheap
from loadstone.protocols import kserve_codec, mlperf_json
from loadstone.protocols.kserve_codec import LENGTH_KEY
from loadstone.sdk.binding import Bind, Binding
from loadstone.sdk.errors import InputError
from loadstone.sdk.model import Model
from loadstone.sdk.protocol import JSON_HEADERS
from loadstone.sdk.signature import Arrays, Signature
from loadstone.trial.fault import Fault, Status

Encode: TypeAlias = Callable[[Arrays], tuple[kserve_codec.Headers, bytes]]
# A sample, how to encode its outputs, and about how many bytes it holds while it is queued.
Decoded: TypeAlias = tuple[Arrays, Encode, int]

MAX_ITEMS = 1 << 16
# The engine keeps an array for each tensor of each batch that a request is split into.
MAX_SPLIT_ARRAYS = 1 << 18
# No body this small is costly, whatever it holds.
_TINY_BYTES = 4096
# The most that a byte of small JSON, or of strings, holds once it is decoded.
_EXPANSION = 12
# The codec remembers the heads of binary replies, which must therefore be small.
_MOST_REMEMBERED_TENSORS = 32
_ONLY_BINARY = {"binary_data_output": True}
_BAD_OUTPUTS = "`outputs` must be a list of objects, each with a `name`."
_encode_whole = partial(kserve_codec.encode_mixed, "outputs")
_encode_large = partial(kserve_codec.encode_large, "outputs")


class Inference:
    """Holds the two timed routes. Each raises InputError for a bad request, which therefore never reaches a batch."""

    def __init__(self, name: str, model: Model, signature: Signature, max_batch: int) -> None:
        self._model = model
        self._signature = signature
        self._max_batch = (max_batch or MAX_ITEMS) if signature.batched else 1
        self._name = name
        self._all_binary = partial(kserve_codec.encode_binary, "outputs", fields=orjson.dumps({"model_name": name}))

    def kserve(self, headers: Mapping[bytes, bytes], body: bytes | memoryview, may_take_long: bool) -> Decoded | None:
        size = len(body)
        held = size * _EXPANSION if size <= _TINY_BYTES else _held_if_cheap(headers, body)
        if held is not None:
            sample, request = kserve_codec.decode("inputs", headers, body)
        elif may_take_long:
            sample, request, held = decode_kserve(headers, bytes(body))
        else:
            return None
        self._signature.check(sample)
        held += self._check(sample)
        if len(request) == 2 and request.get("parameters") == _ONLY_BINARY and len(sample) <= _MOST_REMEMBERED_TENSORS:
            return sample, self._all_binary, held
        return sample, self._encoder_for(request, size > SLICE_BYTES), held

    def mlperf(self, headers: Mapping[bytes, bytes], body: bytes | memoryview, may_take_long: bool) -> Decoded | None:
        body = bytes(body)
        if len(body) <= _TINY_BYTES or is_cheap(body):
            query = mlperf_json.decode_query(body)
        elif may_take_long:
            query = decode_mlperf(body)
        else:
            return None
        sample = Binding(Bind(), self._signature, list(query), ()).inputs(query)
        held = bytes_held(sample) + self._check(sample)
        return sample, _encode_mlperf, held

    def _check(self, sample: Arrays) -> int:
        """Check the sample, and return the bytes that splitting it into batches will take."""
        if (items := max(map(len, sample.values()))) > MAX_ITEMS:
            raise InputError(f"the request has {items:,} items, and a node takes at most {MAX_ITEMS:,}.")
        self._model.check(sample)
        if items <= self._max_batch:
            return 0
        batches = math.ceil(items / self._max_batch)
        if batches * len(sample) > MAX_SPLIT_ARRAYS:
            raise InputError(
                f"the request would split into {batches:,} batches of {len(sample):,} tensors, and a node takes "
                f"{MAX_SPLIT_ARRAYS:,} in all. Send fewer items, or raise engine.max_batch."
            )
        # Each batch has its inputs, its outputs and its bookkeeping.
        return batches * (2 * len(sample) + 2) * ARRAY_BYTES

    def _encoder_for(self, request: Mapping[str, JsonValue], large: bool) -> Encode:
        """Make the function that encodes the outputs as requested. Those of a `large` request may be large too."""
        write = _encode_large if large else _encode_whole
        fields = {"model_name": self._name}
        if (request_id := request.get("id")) is not None:
            if not isinstance(request_id, str):
                raise InputError("`id` must be a string.")
            fields["id"] = request_id
        all_binary = _flag(request, "binary_data_output", False)
        listed = request.get("outputs") or []
        if not isinstance(listed, list):
            raise InputError(_BAD_OUTPUTS)
        # For each output that is asked for by name, whether it is wanted as binary.
        wanted = {}
        for entry in listed:
            if not isinstance(entry, dict) or "name" not in entry:
                raise InputError(_BAD_OUTPUTS)
            wanted[str(entry["name"])] = _flag(entry, "binary_data", all_binary)
        if self._signature.outputs:
            _check_known(wanted, self._signature.outputs)

        def encode(outputs: Arrays) -> tuple[kserve_codec.Headers, bytes]:
            _check_known(wanted, outputs)
            forms = wanted or dict.fromkeys(outputs, all_binary)
            binary = [name for name in forms if forms[name]]
            return write({name: outputs[name] for name in forms}, fields, binary)

        return encode


def encoding_fault(error: Exception) -> Fault:
    """Blame the request if it asked for outputs that cannot be given."""
    return Fault.of(error, otherwise=Status.BAD_REPLY)


def _held_if_cheap(headers: Mapping[bytes, bytes], body: bytes | memoryview) -> int | None:
    """Return the bytes that a KServe request holds once decoded, or None if decoding may be costly."""
    head = json_part(headers, body)
    if len(head) > _TINY_BYTES and not is_cheap(head):
        return None
    # An escape could spell BYTES too. Binary numbers are used where they lie, however many they are.
    if LENGTH_KEY in headers and b"BYTES" not in head and b"\\" not in head:
        return len(body) + len(head) * _EXPANSION
    return len(body) * _EXPANSION if len(body) <= SLICE_BYTES else None


def _encode_mlperf(outputs: Arrays) -> tuple[kserve_codec.Headers, bytes]:
    return JSON_HEADERS, mlperf_json.encode_result(outputs)


def _flag(holder: Mapping[str, JsonValue], name: str, default: bool) -> bool:
    parameters = holder.get("parameters")
    return bool(parameters.get(name, default)) if isinstance(parameters, dict) else default


def _check_known(wanted: Mapping[str, bool], outputs: Collection[str]) -> None:
    for name in wanted:
        if name not in outputs:
            raise InputError(f"the model has no output '{name:.60}'; it has {list(outputs)}.")
