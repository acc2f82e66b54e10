"""The `kserve-http` client."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from loadstone.errors import InputError
from loadstone.plugins.protocol import Ask, Protocol, Request
from loadstone.plugins.signature import Arrays, Signature, Tensor
from loadstone.protocols import kserve_codec
from loadstone.protocols.json_values import parse_object

_BINARY_REPLY = b'{"parameters":{"binary_data_output":true}}'


class KServeHttp(Protocol):
    """KServe v2 over HTTP, with binary tensors where the server offers them and JSON elsewhere."""

    def __init__(self, model: str | None) -> None:
        if not model:
            raise InputError(
                "kserve-http needs the model's name on this server. Add --model NAME, "
                "or choose the server's protocol with --protocol."
            )
        super().__init__(model)
        self._base = f"/v2/models/{quote(model, safe='')}"
        self._infer = f"{self._base}/infer"
        self._binary = False

    def ready(self, ask: Ask) -> bool:
        # Triton says 400 for "not ready". With no such route, the first sample will tell.
        return ask("GET", f"{self._base}/ready")[0] not in (400, 503)

    def signature(self, ask: Ask, described: Signature) -> Signature:
        self._binary = "binary_tensor_data" in str(_document(ask, "/v2").get("extensions"))
        metadata = _document(ask, self._base)
        with suppress(KeyError, TypeError, ValueError, IndexError):
            # A Loadstone node's own description says more than its metadata can.
            if metadata["inputs"] and metadata.get("platform") != "loadstone":
                return _from_metadata(metadata)
        return described

    def encode(self, sample: Arrays) -> Request:
        if self._binary:
            return self._infer, *kserve_codec.encode_binary("inputs", sample, _BINARY_REPLY)
        return self._infer, *kserve_codec.encode_mixed("inputs", sample, {})

    def decode(self, headers: Mapping[bytes, bytes], body: bytes) -> Arrays:
        return kserve_codec.decode("outputs", headers, body)[0]


def _document(ask: Ask, path: str) -> dict[str, Any]:
    status, body = ask("GET", path)
    with suppress(InputError):
        if status == 200:
            return parse_object(body)
    return {}


def _from_metadata(metadata: Mapping[str, Any]) -> Signature:
    batched = all(tensor["shape"][:1] == [-1] for tensor in metadata["inputs"])

    def tensors(side: str) -> dict[str, Tensor | None]:
        return {
            tensor["name"]: Tensor(shape=tensor["shape"][batched:], dtype=kserve_codec.DTYPES[tensor["datatype"]])
            for tensor in metadata.get(side) or ()
        }

    return Signature(inputs=tensors("inputs"), outputs=tensors("outputs"), batched=batched)
