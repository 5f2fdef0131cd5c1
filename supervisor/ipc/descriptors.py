"""Descriptors travel with a message, each under a name, so that neither side depends on their order."""

from collections.abc import Mapping

from supervisor.ipc.framing import Message, encode_frame


class DescriptorNames(Message):
    """Comes first in a frame that carries descriptors."""

    names: list[str]


def encode_with_names(message: Message, descriptors: Mapping[str, int]) -> bytearray:
    return encode_frame([DescriptorNames(list(descriptors)), message])
