"""The classes of nri.proto, from the descriptor that the build compiles, and common messages."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

from sublet.nri import framing

EVENTS = {
    "CreateContainer": 4,
    "StartContainer": 6,
    "StopContainer": 10,
    "RemoveContainer": 11,
    "ValidateContainerAdjustment": 14,
}
FAILED_PRECONDITION, UNIMPLEMENTED, INTERNAL = 9, 12, 13

_descriptor = Path(__file__).with_name("nri.binpb").read_bytes()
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


def registration(name: str, index: str) -> bytes:
    request = Request(
        service="nri.pkg.api.v1alpha1.Runtime",
        method="RegisterPlugin",
        payload=Registration(name=name, index=index).SerializeToString(),
    )
    body = request.SerializeToString()
    return framing.encode(framing.Message(framing.RUNTIME_SERVICE, 1, framing.REQUEST, body))


def subscription(events: Iterable[str]) -> Any:
    return Subscription(events=sum(1 << (EVENTS[name] - 1) for name in events))


def success(reply: Any) -> Any:
    return Response(payload=reply.SerializeToString())


def failure(code: int, message: str = "") -> Any:
    return Response(status={"code": code, "message": message})


def reply_to(call: framing.Message, response: Any) -> bytes:
    body = response.SerializeToString()
    return framing.encode(framing.Message(call.service, call.stream, framing.RESPONSE, body))
