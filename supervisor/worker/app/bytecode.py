"""Keeps Python from caching bytecode that a second quick save would leave looking valid.

Bytecode is matched to its source by size and by time in whole seconds. Were a file saved twice in one
second, a reload could serve the first version.
"""

import time
from importlib.machinery import SourceFileLoader
from typing import Any

_SETTLED_AFTER = 2  # Some file systems keep times in steps of two seconds.
_BY_TIME = bytes(4)

_write = SourceFileLoader.set_data


def cache_only_settled_sources() -> None:
    # A loader of our own would miss the modules that other finders load, such as editable installs.
    SourceFileLoader.set_data = _write_if_settled  # type: ignore[method-assign]


def _write_if_settled(self: SourceFileLoader, path: str, data: Any, **options: Any) -> None:
    # After its magic number, the file says how it is checked, and then has the time of its source (PEP 552).
    saved_at = int.from_bytes(data[8:12], "little") if data[4:8] == _BY_TIME else 0
    if saved_at + _SETTLED_AFTER < time.time():
        _write(self, path, data, **options)
