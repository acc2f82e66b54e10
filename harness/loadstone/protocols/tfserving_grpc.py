"""Speaks TF Serving's gRPC API, as the protocol `tfserving-grpc`."""

from collections.abc import Mapping
from functools import cache
from types import SimpleNamespace
from typing import Any

from loadstone.protocols.json_values import parse_object, to_json
from loadstone.protocols.protobuf_messages import from_json, load_messages, to_document
from loadstone.protocols.tf_tensors import fill_proto, from_proto, read_signature
from loadstone.sdk.errors import InputError
from loadstone.sdk.protocol import Ask, Protocol, Request
from loadstone.sdk.signature import Arrays, Signature

_SERVICE = "/tensorflow.serving.PredictionService/"
_STATUS = "/tensorflow.serving.ModelService/GetModelStatus"
# The state of a version that is being served.
_AVAILABLE = 30


@cache
def messages() -> SimpleNamespace:
    return load_messages("tfserving")


class TfServingGrpc(Protocol):
    """TF Serving's PredictionService."""

    transport = "grpc"

    def ready(self, ask: Ask) -> bool:
        if not self.options.model:
            raise InputError("tfserving-grpc needs the model's name. Add --model NAME.")
        status, body = ask("POST", _STATUS, self._addressed(messages().Question()))
        if status == 404:
            raise InputError(
                f"it has no such model: {body.decode(errors='replace')[:200]}. Check --model and nodes.version."
            )
        states = messages().Status.FromString(body).model_version_status if status == 200 else ()
        return any(entry.state == _AVAILABLE for entry in states) if states else status != 503

    def signature(self, ask: Ask, described: Signature) -> Signature:
        question = messages().Question(metadata_field=["signature_def"])
        status, body = ask("POST", f"{_SERVICE}GetModelMetadata", self._addressed(question))
        packed = messages().Metadata.FromString(body if status == 200 else b"").metadata["signature_def"].value
        found = to_document(messages().Signatures.FromString(packed))
        served = read_signature(found["signature_def"], self.options.signature) if found else described
        return served.with_outputs(self.options.outputs)

    def ready_made(self, body: bytes) -> Request:
        # The config names the model. Only the signature is taken from the request.
        document = parse_object(body)
        spec = document.pop("model_spec", None) or document.pop("modelSpec", None) or {}
        request = from_json(to_json(document, []), messages().PredictRequest())
        request.model_spec.signature_name = spec.get("signature_name") or spec.get("signatureName") or ""
        return self._predict(request)

    def encode(self, sample: Arrays) -> Request:
        request = messages().PredictRequest()
        for name, array in sample.items():
            fill_proto(request.inputs[name], array)
        return self._predict(request)

    def decode(self, headers: Mapping[bytes, bytes], body: bytes) -> Arrays:
        outputs = messages().Reply.FromString(body).outputs
        # A map has no order, and a reply's bytes must have one.
        return {name: from_proto(name, outputs[name]) for name in sorted(outputs)}

    def _predict(self, request: Any) -> Request:
        request.output_filter.extend(self.options.outputs)
        request.model_spec.signature_name = request.model_spec.signature_name or self.options.signature
        return f"{_SERVICE}Predict", (), self._addressed(request)

    def _addressed(self, message: Any) -> bytes:
        spec, version = message.model_spec, self.options.version
        spec.name = self.options.model
        if version and version.isdecimal():
            spec.version.value = int(version)
        elif version:
            spec.version_label = version
        return bytes(message.SerializeToString(deterministic=True))
