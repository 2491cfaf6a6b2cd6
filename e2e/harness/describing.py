"""A stream's description, asked for over gRPC with messages that are made from the `.proto` files."""

import sys
from functools import cache
from tempfile import NamedTemporaryFile
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, json_format, message_factory

from .commands import ROOT, Json, run


@cache
def message_types() -> Any:
    with NamedTemporaryFile() as descriptors:
        flags = f"-I{ROOT}/sidecar/proto", "--include_imports", f"--descriptor_set_out={descriptors.name}"
        run(sys.executable, "-m", "grpc_tools.protoc", *flags, "runnel/v1/streams.proto")
        return message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(descriptors.read()).file)


def describe(address: str, stream: str) -> Json:
    """The answer of a node or a forwarder, in protobuf's JSON form."""
    request = message_types()["runnel.v1.DescribeRequest"](stream=stream)
    with grpc.insecure_channel(address.removeprefix("http://")) as channel:
        answer = channel.unary_unary("/runnel.v1.Streams/Describe")(request.SerializeToString())
    description: Json = json_format.MessageToDict(message_types()["runnel.v1.DescribeResponse"].FromString(answer))
    return description
