"""The `vertex-rest` and `vertex-grpc` clients."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from functools import cache
from typing import Any

from loadstone.protocols import instances, kserve_codec
from loadstone.protocols.json_values import parse_reply, to_json
from loadstone.sdk.errors import InputError
from loadstone.sdk.protocol import JSON_HEADERS, Ask, Protocol, Request, ServerOptions
from loadstone.sdk.signature import Arrays, Signature

_SERVICE = "/google.cloud.aiplatform.v1.PredictionService/"
_SCHEMA = {
    "PredictRequest": "1 endpoint string, 2 instances [Value], 3 parameters Value, 4 labels {string}",
    "Reply": "1 predictions [Value]",
    "HttpBody": "1 content_type string, 2 data bytes",
    "RawPredictRequest": "1 endpoint string, 2 http_body HttpBody",
}


@cache
def messages() -> Any:
    from loadstone.protocols.schemas import build

    return build(_SCHEMA)


class _Vertex(Protocol):
    """An endpoint gives no metadata, so names and types come from the `model` section or the data."""

    def __init__(self, options: ServerOptions) -> None:
        super().__init__(options)
        if not re.fullmatch(r"projects/[\w.:-]+/locations/[\w-]+/[\w@./-]+", options.model or "", re.ASCII):
            raise InputError("Vertex needs the endpoint's name. Add --model projects/P/locations/L/endpoints/ID.")
        if options.layout == "columns":
            raise InputError("Vertex takes only rows. Remove nodes.layout.")
        self._described = Signature()

    @abstractmethod
    def ready_made(self, body: bytes) -> Request: ...

    def signature(self, ask: Ask, described: Signature) -> Signature:
        self._described = described
        return described.with_outputs(self.options.outputs)

    def encode(self, sample: Arrays) -> Request:
        if self.options.raw_predict:
            return self.ready_made(kserve_codec.encode_mixed("inputs", sample, {})[1])
        rows = instances.to_rows(sample, named=self.options.layout == "named-rows")
        return self.ready_made(to_json({"instances": rows}, list(sample.values())))

    def decode(self, headers: Mapping[bytes, bytes], body: bytes) -> Arrays:
        reply = parse_reply(body)
        if "predictions" in reply:
            return self._outputs(reply["predictions"])
        if not self.options.raw_predict:
            raise InputError(f"the body has no `predictions`; it starts {body[:80]!r}.")
        return instances.only(kserve_codec.decode("outputs", {}, body)[0], self.options.outputs)

    def _outputs(self, predictions: Any) -> Arrays:
        return instances.only(instances.from_rows(predictions, self._described.outputs), self.options.outputs)


class VertexRest(_Vertex):
    """Vertex AI's predict and raw predict over REST."""

    def ready_made(self, body: bytes) -> Request:
        return f"/v1/{self.options.model}:{'rawPredict' if self.options.raw_predict else 'predict'}", JSON_HEADERS, body


class VertexGrpc(_Vertex):
    """Vertex AI's predict and raw predict over gRPC."""

    transport = "grpc"

    def ready_made(self, body: bytes) -> Request:
        from loadstone.protocols.schemas import from_json

        if self.options.raw_predict:
            method, request = (
                "RawPredict",
                messages().RawPredictRequest(http_body={"content_type": "application/json", "data": body}),
            )
        else:
            method, request = "Predict", from_json(body, messages().PredictRequest())
        request.endpoint = self.options.model
        routing = (("x-goog-request-params", f"endpoint={self.options.model}"),)
        return _SERVICE + method, routing, request.SerializeToString(deterministic=True)

    def decode(self, headers: Mapping[bytes, bytes], body: bytes) -> Arrays:
        if self.options.raw_predict:
            return super().decode(headers, messages().HttpBody.FromString(body).data)
        return self._outputs([_plain(value) for value in messages().Reply.FromString(body).predictions])


def _plain(value: Any) -> Any:
    match kind := value.WhichOneof("kind"):
        case "list_value":
            return [_plain(inner) for inner in value.list_value.values]
        case "struct_value":
            return {key: _plain(value.struct_value.fields[key]) for key in sorted(value.struct_value.fields)}
        case "number_value":
            # Every number travels as a double, and class ids must come back whole, as they do over REST.
            return (
                int(value.number_value)
                if value.number_value.is_integer() and abs(value.number_value) < 2**53
                else value.number_value
            )
    return None if kind in (None, "null_value") else getattr(value, kind)
