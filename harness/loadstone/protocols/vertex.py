"""Speaks Vertex AI's prediction API, as the protocols `vertex-rest` and `vertex-grpc`."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from functools import cache
from types import SimpleNamespace
from typing import Any, Literal

from loadstone.protocols import instances, kserve_codec
from loadstone.protocols.json_values import parse_reply, to_json
from loadstone.protocols.protobuf_messages import from_json, load_messages
from loadstone.sdk.errors import InputError
from loadstone.sdk.protocol import JSON_HEADERS, Ask, Protocol, Request, ServerOptions
from loadstone.sdk.signature import Arrays, Signature


class VertexOptions(ServerOptions):
    api_version: Literal["v1", "v1beta1"] = "v1"
    """For Vertex: the API's version. A route's whole URL implies it."""


@cache
def messages() -> SimpleNamespace:
    return load_messages("vertex")


class _Vertex(Protocol):
    """Holds what REST and gRPC share. Vertex gives no metadata, so names and types come from the model or the data."""

    Options = VertexOptions
    options: VertexOptions

    def __init__(self, options: VertexOptions) -> None:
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
        return instances.wanted_outputs(kserve_codec.decode("outputs", {}, body)[0], self.options.outputs)

    def _outputs(self, predictions: Any) -> Arrays:
        return instances.wanted_outputs(instances.from_rows(predictions, self._described.outputs), self.options.outputs)


class VertexRest(_Vertex):
    """Vertex AI's predict and raw predict over REST."""

    def ready_made(self, body: bytes) -> Request:
        method = "rawPredict" if self.options.raw_predict else "predict"
        return f"/{self.options.api_version}/{self.options.model}:{method}", JSON_HEADERS, body


class VertexGrpc(_Vertex):
    """Vertex AI's predict and raw predict over gRPC."""

    transport = "grpc"

    def __init__(self, options: VertexOptions) -> None:
        super().__init__(options)
        self._service = f"/google.cloud.aiplatform.{options.api_version}.PredictionService/"
        routing = {"x-goog-request-params": f"endpoint={options.model}"}
        # Dedicated and private endpoints are found by this one.
        if endpoint := re.search(r"/endpoints/([^/]+)$", options.model or ""):
            routing["x-vertex-ai-endpoint-id"] = endpoint[1]
        self._routing = tuple(routing.items())

    def ready_made(self, body: bytes) -> Request:
        if self.options.raw_predict:
            method = "RawPredict"
            request = messages().RawPredictRequest(http_body={"content_type": "application/json", "data": body})
        else:
            method = "Predict"
            request = from_json(body, messages().PredictRequest())
        request.endpoint = self.options.model
        return self._service + method, self._routing, request.SerializeToString(deterministic=True)

    def decode(self, headers: Mapping[bytes, bytes], body: bytes) -> Arrays:
        if self.options.raw_predict:
            return super().decode(headers, messages().HttpBody.FromString(body).data)
        return self._outputs([_plain(value) for value in messages().Reply.FromString(body).predictions])


def _plain(value: Any) -> Any:
    """Turns a protobuf Value into what its JSON would parse to."""
    match kind := value.WhichOneof("kind"):
        case "list_value":
            return [_plain(inner) for inner in value.list_value.values]
        case "struct_value":
            return {key: _plain(value.struct_value.fields[key]) for key in sorted(value.struct_value.fields)}
        case "number_value":
            # Every number travels as a double, and class ids must come back whole, as they do over REST.
            number = value.number_value
            return int(number) if number.is_integer() and abs(number) < 2**53 else number
    return None if kind in (None, "null_value") else getattr(value, kind)
