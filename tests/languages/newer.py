"""Messages as a later version of the contract might write them."""

from typing import Any, TypeVar

from google.protobuf.message import Message

M = TypeVar("M", bound=Message)

# An enum value that no enum has.
FUTURE: Any = 99
# The fields 1000 to 1003: a varint, 64 bits, a nested message and 32 bits.
FIELDS = bytes.fromhex("c03e07 c93e0102030405060708 d23e030a0178 dd3e01020304")


def newer(message: M) -> M:
    """Adds unknown fields at every level. In a oneof that has no case, they stand for a new case."""
    for field, value in message.ListFields():
        if field.message_type and field.message_type.file.package == "actonce.v1":
            for child in [value] if isinstance(value, Message) else value:
                if isinstance(child, Message):
                    newer(child)
    message.MergeFromString(FIELDS)
    assert message.SerializeToString().endswith(FIELDS)
    return message
