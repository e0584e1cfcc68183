"""The classes of dra.proto, from the descriptor that the build compiles."""

from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

_descriptor = files(__package__).joinpath("dra.binpb").read_bytes()
_classes: dict[str, Any] = message_factory.GetMessages(
    descriptor_pb2.FileDescriptorSet.FromString(_descriptor).file
)

Empty = _classes["dra.Empty"]
PluginInfo = _classes["dra.PluginInfo"]
RegistrationStatus = _classes["dra.RegistrationStatus"]
Claims = _classes["dra.Claims"]
PrepareReply = _classes["dra.PrepareReply"]
UnprepareReply = _classes["dra.UnprepareReply"]
