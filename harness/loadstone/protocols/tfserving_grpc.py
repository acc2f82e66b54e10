"""The `tfserving-grpc` client."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from loadstone.protocols.tf_tensors import TYPES, fill_proto, from_proto, read_signature
from loadstone.sdk.errors import InputError
from loadstone.sdk.protocol import Ask, Protocol, Request
from loadstone.sdk.signature import Arrays, Signature

_SERVICE = "/tensorflow.serving.PredictionService/"
_STATUS = "/tensorflow.serving.ModelService/GetModelStatus"
_AVAILABLE = 30
_SCHEMA = {
    "Axis": "1 size int64, 2 name string",
    "Shape": "2 dim [Axis], 3 unknown_rank bool",
    "TensorProto": "1 dtype DataType, 2 tensor_shape Shape, 3 version_number int32, 4 tensor_content bytes, "
    "5 float_val [float], 6 double_val [double], 7 int_val [int32], 8 string_val [bytes], 10 int64_val [int64], "
    "11 bool_val [bool], 13 half_val [int32], 16 uint32_val [uint32], 17 uint64_val [uint64]",
    "Version": "1 value int64",
    "ModelSpec": "1 name string, 2 version Version, 3 signature_name string, 4 version_label string",
    "PredictRequest": "1 model_spec ModelSpec, 2 inputs {TensorProto}, 3 output_filter [string]",
    "Reply": "1 outputs {TensorProto}",
    "Question": "1 model_spec ModelSpec, 2 metadata_field [string]",
    "Packed": "2 value bytes",
    "Metadata": "2 metadata {Packed}",
    "TensorInfo": "2 dtype DataType, 3 tensor_shape Shape",
    "SignatureDef": "1 inputs {TensorInfo}, 2 outputs {TensorInfo}",
    "Signatures": "1 signature_def {SignatureDef}",
    "VersionStatus": "2 state int32",
    "Status": "1 model_version_status [VersionStatus]",
}


@cache
def messages() -> Any:
    from loadstone.protocols.schemas import build

    return build(_SCHEMA, {"DataType": {"DT_INVALID": 0, **{name: entry[0] for name, entry in TYPES.items()}}})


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
        from google.protobuf.json_format import MessageToDict

        question = messages().Question(metadata_field=["signature_def"])
        status, body = ask("POST", f"{_SERVICE}GetModelMetadata", self._addressed(question))
        packed = messages().Metadata.FromString(body if status == 200 else b"").metadata["signature_def"].value
        found = MessageToDict(messages().Signatures.FromString(packed), preserving_proto_field_name=True)
        served = read_signature(found["signature_def"], self.options.signature) if found else described
        return served.with_outputs(self.options.outputs)

    def ready_made(self, body: bytes) -> Request:
        from loadstone.protocols.json_values import parse_object, to_json
        from loadstone.protocols.schemas import from_json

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
