"""Memory that processes share by descriptor. It has no name, so nothing is left over after a crash."""

import os


def create(purpose: str, size: int = 0) -> int:
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create(f"asgi-supervisor-{purpose}")
    else:
        import tempfile

        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    try:
        os.ftruncate(descriptor, size)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor
