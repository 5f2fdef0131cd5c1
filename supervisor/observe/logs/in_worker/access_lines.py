"""Formats a whole batch of access lines in one step, which costs a fraction of formatting each."""

import os
import re
from functools import lru_cache
from typing import Any
from urllib.parse import quote_from_bytes

from supervisor.observe.logs.lines import CYAN, DIM, GREEN, RED, YELLOW, Style, identity, json_fields

FIELDS = 7
"""Of a request: client, method, target, HTTP version, status, body bytes, microseconds."""

_LONGEST = 2048  # This keeps a line within one atomic write to a pipe.
_SAFE = bytes(byte for byte in range(0x21, 0x7F) if byte not in b'"\\')
_INFO = 6


class AccessLines:
    def __init__(self, role: str, style: Style) -> None:
        self._style = style
        if style.json:
            fields = json_fields({"level": "info", "logger": "supervisor.access"} | identity(role))
            self._layout = (
                f'{fields},"client":"%b","method":"%b","target":"%b","http_version":"%b",'
                '"status":%d,"bytes":%d,"duration_us":%d}\n'
            )
        else:
            who = style.paint(f"[{role} pid {os.getpid()}]", CYAN)
            status = "%b" if style.coloured else "%d"
            self._layout = f'{who} %b "%b %b HTTP/%b" {status} %d {style.paint("%dus", DIM)}\n'

    def format(self, fields: list[Any], when: float) -> str:
        """`fields` holds those of each request in turn, and is used up."""
        for column in (0, 3):
            fields[column::FIELDS] = map(_word, map(str, fields[column::FIELDS]))
        for column in (1, 2):
            texts = fields[column::FIELDS]
            if b"".join(texts).translate(None, _SAFE) or max(map(len, texts)) > _LONGEST:
                fields[column::FIELDS] = [quote_from_bytes(each, _SAFE)[:_LONGEST].encode() for each in texts]
        if self._style.coloured:
            fields[4::FIELDS] = map(self._coloured, fields[4::FIELDS])
        line = (self._style.start(_INFO, when) + self._layout).encode()
        return (line * (len(fields) // FIELDS) % tuple(fields)).decode()

    def _coloured(self, status: int) -> bytes:
        colour = RED if status >= 500 else YELLOW if status >= 400 else GREEN
        return self._style.paint(str(status), colour).encode()


@lru_cache(256)
def _word(text: str) -> bytes:
    # These come from the scope, where middleware may have put a header's text in place of an address.
    return text.encode() if re.fullmatch(r"[-\w.:%]{1,64}", text, re.ASCII) else b"-"
