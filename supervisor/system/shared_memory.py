"""Memory that processes share by descriptor. It has no name, so nothing is left over after a crash."""

import os

from supervisor.system.descriptors import EXHAUSTED


def create(purpose: str, size: int = 0) -> int:
    try:
        descriptor = os.memfd_create(f"asgi-supervisor-{purpose}")
    except (AttributeError, OSError) as error:
        if isinstance(error, OSError) and error.errno in EXHAUSTED:
            raise
        import tempfile

        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    try:
        os.ftruncate(descriptor, size)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor
