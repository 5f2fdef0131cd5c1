"""Job control, and text that is safe to show on a terminal."""

import os
import re
from contextlib import suppress

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_LONGEST = 64 * 1024


def printable(text: str) -> str:
    """Escape whatever a terminal would act on, keeping line breaks and tabs."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def shortened(text: str) -> str:
    half = _LONGEST // 2
    return text if len(text) <= _LONGEST else f"{text[:half]}\n[...]\n{text[-half:]}"


def is_background_job() -> bool:
    """Whether this process has a controlling terminal, and another job is in its foreground."""
    with suppress(OSError):
        descriptor = os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.tcgetpgrp(descriptor) != os.getpgrp()
        finally:
            os.close(descriptor)
    return False
