"""The compiled `.proto` files match their sources, and keep out of other libraries' way."""

import runpy
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool

from loadstone.protocols import kserve_grpc, tfserving_grpc, vertex
from loadstone.protocols.tf_tensors import TYPES
from support.runs import ROOT


def descriptors(folder):
    return {
        file.name: descriptor_pb2.FileDescriptorSet.FromString(file.read_bytes()) for file in folder.glob("*.binpb")
    }


def test_the_compiled_files_are_current():
    script = runpy.run_path(str(ROOT / "scripts/compile_protos.py"))
    script["compile_into"](Path.cwd())
    assert descriptors(script["FOLDER"]) == descriptors(Path.cwd()), "run scripts/compile_protos.py"


@pytest.mark.parametrize("protocol", [kserve_grpc, tfserving_grpc, vertex])
def test_no_message_enters_the_pool_that_generated_classes_share(protocol):
    for message in vars(protocol.messages()).values():
        with pytest.raises(KeyError):
            descriptor_pool.Default().FindMessageTypeByName(message.DESCRIPTOR.full_name)


def test_tensorflows_types_have_the_same_numbers_over_rest_and_grpc():
    declared = tfserving_grpc.messages().TensorProto.DESCRIPTOR.fields_by_name["dtype"].enum_type.values
    assert {value.name: value.number for value in declared if value.number} == {name: TYPES[name][0] for name in TYPES}
