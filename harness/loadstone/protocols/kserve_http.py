"""Speaks KServe v2 over HTTP, as the protocols `kserve-http` and `triton-http`."""

from functools import cached_property
from typing import Any
from urllib.parse import quote

import orjson

from loadstone.protocols import kserve_codec
from loadstone.protocols.json_values import ask_json
from loadstone.protocols.kserve import KServe, Readiness, Topic
from loadstone.protocols.pieces import LARGE_BODY_BYTES, Outbound, Pieces
from loadstone.sdk.protocol import JSON_HEADERS, Ask, Request
from loadstone.sdk.signature import Arrays, Signature

# These take binary tensors without listing that among their extensions.
_BINARY_SERVERS = ("kserve", "OpenVINO Model Server")


class KServeHttp(KServe):
    """KServe v2 and Triton over HTTP, with binary tensors where the server takes them and JSON elsewhere."""

    _binary = False

    def fetch(self, ask: Ask, topic: Topic, step: str | None = None) -> dict[str, Any]:
        if topic == "index":
            models = ask_json(ask, "/v2/repository/index", b"{}", list)
            if not models:
                models = [{"name": name, "state": "UNKNOWN"} for name in ask_json(ask, "/v2/models").get("models", ())]
            return {"models": models}
        base = f"/v2/models/{quote(step, safe='')}" if step else self._base
        return dict(ask_json(ask, base if topic == "metadata" else f"{base}/{topic}"))

    def model_ready(self, ask: Ask) -> Readiness:
        status, body = ask("GET", f"{self._base}/ready")
        if status == 404:
            # A server with no such routes at all is judged by its first sample.
            is_unknown = ask_json(ask, "/v2") and not ask_json(ask, self._base)
            return Readiness(None if is_unknown or b"not loaded yet" in body else True, body)
        # Triton says 400 both for a model that it does not know and for one that is not ready.
        if status == 400 and b"unknown" in body.lower():
            return Readiness(None, body)
        return Readiness(status not in (400, 503))

    def signature(self, ask: Ask, described: Signature) -> Signature:
        server = ask_json(ask, "/v2")
        known = "binary_tensor_data" in str(server.get("extensions")) or server.get("name") in _BINARY_SERVERS
        self._binary = known if self.options.binary is None else self.options.binary
        return super().signature(ask, described)

    def ready_made(self, body: bytes) -> Request:
        return self._infer, JSON_HEADERS, body

    def encode(self, sample: Arrays) -> Request:
        if self._binary:
            return self._infer, *kserve_codec.encode_binary("inputs", sample, self._binary_fields)
        return self._infer, *kserve_codec.encode_mixed("inputs", sample, self._fields)

    def encode_in_place(self, sample: Arrays) -> Outbound:
        """Encodes as `encode` does, but leaves large tensors where they are."""
        if not self._binary:
            return self.encode(sample)
        headers, parts = kserve_codec.binary_parts("inputs", sample, self._binary_fields)
        size = sum(map(len, parts))
        return self._infer, headers, Pieces(parts, size) if size > LARGE_BODY_BYTES else b"".join(parts)

    decode = staticmethod(kserve_codec.decode_reply)

    @property
    def _base(self) -> str:
        path = f"/v2/models/{quote(self.model, safe='')}"
        if version := self.options.version:
            path += f"/versions/{quote(version, safe='')}"
        return path

    @cached_property
    def _infer(self) -> str:
        return f"{self._base}/infer"

    @cached_property
    def _fields(self) -> dict[str, object]:
        return {"outputs": [{"name": name} for name in self.options.outputs]} if self.options.outputs else {}

    @cached_property
    def _binary_fields(self) -> bytes:
        return orjson.dumps({"parameters": {"binary_data_output": True}, **self._fields})
