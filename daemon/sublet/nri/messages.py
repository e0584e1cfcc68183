"""The classes of nri.proto, from the descriptor that the build compiles."""

from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

_descriptor = files(__package__).joinpath("nri.binpb").read_bytes()
_classes: dict[str, Any] = message_factory.GetMessages(
    descriptor_pb2.FileDescriptorSet.FromString(_descriptor).file
)

Request = _classes["Request"]
Response = _classes["Response"]
Empty = _classes["Empty"]
Registration = _classes["Registration"]
Configuration = _classes["Configuration"]
Subscription = _classes["Subscription"]
Snapshot = _classes["Snapshot"]
SnapshotReply = _classes["SnapshotReply"]
ContainerEvent = _classes["ContainerEvent"]
StateChange = _classes["StateChange"]
CreateReply = _classes["CreateReply"]
