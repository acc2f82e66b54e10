"""Speaks TF Serving's gRPC API, as the protocol `tfserving-grpc`."""

from collections.abc import Mapping
from functools import cache
from types import SimpleNamespace
from typing import Any

from loadstone.protocols.json_values import parse_object, to_json
from loadstone.protocols.protobuf_messages import from_json, load_messages, to_document
from loadstone.protocols.tf_tensors import fill_proto, from_proto, read_signature, refuse_failed_load, types_of_any_rank
from loadstone.sdk.binding import cast
from loadstone.sdk.errors import InputError
from loadstone.sdk.protocol import Ask, Protocol, Request, ServerOptions
from loadstone.sdk.signature import Arrays, Signature

_SERVICE = "/tensorflow.serving.PredictionService/"
_STATUS = "/tensorflow.serving.ModelService/GetModelStatus"
# The states of a version that is being served, and of one that never will be again.
_AVAILABLE, _END = 30, 50


@cache
def messages() -> SimpleNamespace:
    return load_messages("tfserving")


class TfServingGrpc(Protocol):
    """TF Serving's PredictionService."""

    transport = "grpc"

    def __init__(self, options: ServerOptions) -> None:
        super().__init__(options)
        self._types: dict[str, str] = {}

    def ready(self, ask: Ask) -> bool:
        if not self.options.model:
            raise InputError("tfserving-grpc needs the model's name. Add --model NAME.")
        status, body = ask("POST", _STATUS, self._addressed(messages().Question()))
        if status == 404:
            raise InputError(
                f"it has no such model: {body.decode(errors='replace')[:200]}. Check --model and nodes.version."
            )
        states = messages().Status.FromString(body).model_version_status if status == 200 else ()
        if all(entry.state == _END for entry in states):
            refuse_failed_load(self.options.model, [entry.status.error_message for entry in states])
        return any(entry.state == _AVAILABLE for entry in states) if states else status != 503

    def signature(self, ask: Ask, described: Signature) -> Signature:
        question = messages().Question(metadata_field=["signature_def"])
        status, body = ask("POST", f"{_SERVICE}GetModelMetadata", self._addressed(question))
        packed = messages().Metadata.FromString(body if status == 200 else b"").metadata["signature_def"].value
        found = to_document(messages().Signatures.FromString(packed))
        if not found:
            return described.with_outputs(self.options.outputs)
        served = read_signature(found["signature_def"], self.options.signature)
        self._types = types_of_any_rank(found["signature_def"][self.options.signature])
        self.takes_files = "bytes" in self._types.values()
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
            fill_proto(request.inputs[name], cast(name, array, self._types[name]) if name in self._types else array)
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
