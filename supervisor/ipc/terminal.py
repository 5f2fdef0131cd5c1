"""What a process can learn of job control."""

import os
from contextlib import suppress


def is_background_job() -> bool:
    """Whether this process has a controlling terminal, and another job is in its foreground."""
    with suppress(OSError):
        descriptor = os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.tcgetpgrp(descriptor) != os.getpgrp()
        finally:
            os.close(descriptor)
    return False
