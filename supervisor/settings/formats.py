"""Reading option values as people write them. Each parser raises ValueError that says what it expects."""

import ipaddress
import os
import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import unquote

Parser = Callable[[object], object]

_QUANTITY = re.compile(r"(\d+\.?\d*|\.\d+)\s*([a-z]*)", re.ASCII)
SECONDS_BY_UNIT = {
    unit: seconds
    for seconds, units in {
        0.001: ("ms",),
        1: ("", "s", "sec", "second", "seconds"),
        60: ("m", "min", "minute", "minutes"),
        3600: ("h", "hour", "hours"),
        86400: ("d", "day", "days"),
    }.items()
    for unit in units
}
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: 1024**power for power, prefix in enumerate("kmg", 1) for suffix in ("", "b", "i", "ib")
}
# These find parameters as Flask, Django and Express spell them, so that an error can give our spelling.
_FOREIGN_PARAMETERS = (
    (r"<path:\w+>", "*"),
    (r"<(?:[^<>/]+:)?(\w+)>", r"{\1}"),
    (r"(?<=/):(\w+)(?=/|$)", r"{\1}"),
    (r"\{(?![\w:]*\})(\w*)[^/]*\}", r"{\1}"),
)
_LARGEST = 2**53
_SWITCH = dict.fromkeys(("true", "on", "yes", "1"), True) | dict.fromkeys(("false", "off", "no", "0"), False)


def _quantity(value: object, units: dict[str, float] | dict[str, int], expected: str) -> float:
    match = _QUANTITY.fullmatch(str(value).strip().lower())
    if not match or match[2] not in units or float(match[1]) * units[match[2]] > _LARGEST:
        raise ValueError(f"expected {expected}")
    return float(match[1]) * units[match[2]]


def duration(value: object) -> float:
    return _quantity(value, SECONDS_BY_UNIT, "a duration such as 30, 500ms, 30s, 10m or 2h")


def timeout(value: object) -> float:
    if (seconds := duration(value)) == 0:
        raise ValueError("expected a duration above zero")
    return seconds


def size(value: object) -> int:
    if (count := int(_quantity(value, _BYTES, "a size such as 65536, 64K, 512M or 2G"))) == 0:
        raise ValueError("expected a size above zero")
    return count


def integer(lowest: int, highest: int = 2**31 - 1) -> Callable[[object], int]:
    def parse(value: object) -> int:
        text = str(value).strip()
        if not re.fullmatch(r"[0-9]{1,18}", text) or not lowest <= int(text) <= highest:
            raise ValueError(f"expected a whole number from {lowest} to {highest}")
        return int(text)

    return parse


class OneOf:
    def __init__(self, *choices: str) -> None:
        self.choices = choices

    def __call__(self, value: object) -> str:
        if (word := str(value).strip().lower()) not in self.choices:
            raise ValueError(f"expected one of {', '.join(self.choices)}")
        return word


def switch(value: object) -> bool:
    if (word := str(value).strip().lower()) not in _SWITCH:
        raise ValueError("expected true or false")
    return _SWITCH[word]


def text(value: object) -> str:
    if not (isinstance(value, str | os.PathLike) or type(value) is int):
        raise ValueError("expected one piece of text")
    return str(value)


def log_file(stream: str) -> Callable[[object], str]:
    """Empty for the usual stream, whose path could not be opened under systemd or after --user."""
    return lambda value: "" if text(value) in ("-", stream) else text(value)


def host(value: object) -> str:
    if re.search(r"[\s/]|^[^:]*:[^:]*$|\]:", name := text(value)):
        raise ValueError("expected a name or an IP address alone; for HOST:PORT use bind")
    return name


def umask(value: object) -> str:
    # As a number, 27 could have been meant as decimal or as octal.
    if not isinstance(value, str) or not (match := re.fullmatch(r"(?:0o?)?([0-7]{1,3})", value.strip())):
        raise ValueError('expected octal digits as text, such as "027"')
    return match[1].zfill(3)


def url_path(value: object) -> str:
    if not re.fullmatch(r"/[!-~]*", str(value)):
        raise ValueError("expected a URL path that starts with /, with spaces and non-ASCII percent-encoded")
    return str(value)


def host_header(value: object) -> str:
    if not re.fullmatch(r"[-\w.:\[\]]+", str(value), re.ASCII):
        raise ValueError("expected a host name, with or without a port")
    return str(value)


def header(value: object) -> str:
    if not re.fullmatch(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+:[\t -~]*", str(value)):
        raise ValueError("expected NAME:VALUE in ASCII, such as 'X-Frame-Options: DENY'")
    return str(value)


def networks(value: object) -> str:
    items = [str(item) for item in value] if isinstance(value, list | tuple) else str(value).split(",")
    items = [item.strip() for item in items if item.strip()]
    for item in set(items) - {"*", "unix"}:
        try:
            ipaddress.ip_network(item, strict=False)
        except ValueError:
            raise ValueError(
                f"expected addresses, networks, unix or *, with commas between: not {item!r}"
            ) from None
    return ",".join(items)


def route(value: object) -> str:
    """A rule for `protocols.routes.Rules`, which sees the decoded path and no query."""
    if not (match := re.fullmatch(r"(?:([A-Za-z-]+)[ :] *)?(/.*)", str(value).strip())):
        raise ValueError("expected a path with an optional method, such as 'POST /reports/*'")
    method, path = f"{match[1].upper()} " if match[1] else "", match[2]
    respelt = path.partition("?")[0]
    for pattern, replacement in _FOREIGN_PARAMETERS:
        respelt = re.sub(pattern, replacement, respelt)
    if (respelt := unquote(respelt)) != path:
        raise ValueError(
            "expected a decoded path with no query, where {name} stands for a segment and * for anything: "
            f"try {method + respelt!r}"
        )
    return method + path


def offload_rule(value: object) -> str:
    return "auto" if str(value).strip().lower() == "auto" else route(value)


def path_prefix(value: object) -> str:
    return url_path(value).rstrip("/") if value else ""


def import_string(value: object) -> str:
    module, _, attribute = str(value).partition(":")
    if module.endswith(".py") or "/" in module:
        dotted = module.removesuffix(".py").strip("./").replace("/", ".")
        raise ValueError(f"expected a module name, not a file: try {dotted}:{attribute or 'app'}")
    names = re.sub(r"\(.*\)$", "", attribute).split(".")
    if not all(module.split(".")) or not all(name.isidentifier() for name in names):
        raise ValueError(f"expected MODULE:APP, such as {module.strip('.') or 'main'}:app")
    return str(value)


class TcpAddress(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class UnixAddress(NamedTuple):
    path: str

    def __str__(self) -> str:
        return f"unix:{self.path}"


class InheritedAddress(NamedTuple):
    descriptor: int

    def __str__(self) -> str:
        return f"fd://{self.descriptor}"


Address = TcpAddress | UnixAddress | InheritedAddress


def address(value: object) -> Address:
    text = str(value).strip()
    if match := re.fullmatch(r"unix:(?://)?(.+)", text):
        return UnixAddress(match[1])
    if match := re.fullmatch(r"fd://([0-9]{1,9})", text):
        return InheritedAddress(int(match[1]))
    if match := re.fullmatch(r"(?:\[([^\]\s]+)\]|([^:/\[\]\s]*)):([0-9]{1,9})", text):
        if int(match[3]) > 65535:
            raise ValueError("expected a port from 0 to 65535")
        return TcpAddress(match[1] or match[2] or "0.0.0.0", int(match[3]))
    raise ValueError("expected HOST:PORT, [IPV6]:PORT, unix:PATH or fd://N")


def address_text(value: object) -> str:
    return str(address(value))


def show(parse: Parser, value: object) -> str:
    """A value as a person would type it. Empty for one that stands for "not set"."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if parse in (duration, timeout) and isinstance(value, float):
        return f"{value / 60:.12g}m" if value >= 120 and value % 60 == 0 else f"{value:.12g}s"
    if parse is size and isinstance(value, int):
        return next(
            f"{value // _BYTES[unit]}{unit.upper()}"
            for unit in ("g", "m", "k", "")
            if value % _BYTES[unit] == 0
        )
    return ", ".join(value) if isinstance(value, tuple) else "" if value is None else str(value)
