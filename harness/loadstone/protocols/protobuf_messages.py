"""Makes protobuf message classes from the compiled `.proto` files in the folder `proto`.

protobuf is an extra, so it is imported only on use: protocols are listed, and Vertex's REST is spoken, without it.
"""

from importlib.resources import files
from types import SimpleNamespace
from typing import Any

from loadstone.sdk.errors import InputError
from loadstone.toolkit.extras import require


def load_messages(name: str) -> SimpleNamespace:
    """Gives the classes of `proto/NAME.proto`, as attributes."""
    require("grpc", "grpc")
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, struct_pb2

    # Generated Python would tie us to protoc's version of protobuf, and fill the pool that the whole process shares.
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(struct_pb2.DESCRIPTOR.serialized_pb)
    compiled = files("loadstone.protocols").joinpath(f"proto/{name}.binpb").read_bytes()
    (file,) = descriptor_pb2.FileDescriptorSet.FromString(compiled).file
    pool.Add(file)
    descriptors = pool.FindFileByName(file.name).message_types_by_name
    return SimpleNamespace(**{key: message_factory.GetMessageClass(descriptors[key]) for key in descriptors})


def from_json(body: bytes, message: Any) -> Any:
    """Fills the message from proto JSON, and gives it back."""
    from google.protobuf import json_format

    try:
        return json_format.Parse(body, message)
    except (json_format.ParseError, ValueError) as error:
        raise InputError(
            f"it is not a {type(message).__name__} in proto JSON ({str(error).splitlines()[0]})"
        ) from error


def to_document(message: Any) -> dict[str, Any]:
    """Gives the message as a server's REST API would write it."""
    from google.protobuf import json_format

    return dict(json_format.MessageToDict(message, preserving_proto_field_name=True))
