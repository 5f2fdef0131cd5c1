"""Values to bytes and back: MessagePack, except that a lone integer is decimal text for Redis to count on.

The two cannot be confused: in MessagePack, only an integer starts with a digit or a minus sign.
"""

from typing import Any

import msgspec

from supervisor.cluster.errors import LimitExceeded, UnsupportedValue, WrongType
from supervisor.cluster.messages import MAX_VALUE_SIZE

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_DECIMAL_STARTS = frozenset(b"-0123456789")
_PACKED_INTEGER_STARTS = frozenset([*range(0x80), *range(0xCC, 0xD4), *range(0xE0, 0x100)])
_MAX_DEPTH = 100

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder().decode


def encode(value: object, as_type: Any = None) -> bytes:
    if as_type is None and type(value) not in _SCALARS and (found := _find_unsupported(value, 0)):
        kind, place = found
        raise UnsupportedValue(
            f"value{place} is of type {kind}, which would not come back as it went in: use None, bool, int, "
            "float, str, bytes, list and dict, or pass the same type= when you write and when you read"
        )
    try:
        data = _pack(value)
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError) as error:
        raise UnsupportedValue(f"cannot store this {type(value).__name__}: {error}") from None
    if len(data) > MAX_VALUE_SIZE:
        raise LimitExceeded(f"a value of {len(data)} bytes is over the limit of {MAX_VALUE_SIZE}")
    if data[0] in _PACKED_INTEGER_STARTS:
        data = b"%d" % _unpack(data)
    if as_type is not None:
        _check_round_trip(value, data, as_type)
    return data


def decode(data: bytes, as_type: Any = None) -> Any:
    try:
        if data and data[0] in _DECIMAL_STARTS:
            data = _pack(int(data))
        return _unpack(data) if as_type is None else msgspec.msgpack.decode(data, type=as_type)
    except msgspec.ValidationError as error:
        raise WrongType(f"the value does not fit {_type_name(as_type)}: {error}") from None
    except msgspec.DecodeError, ValueError, OverflowError:
        raise WrongType("the value was not written by supervisor.cluster") from None


def _find_unsupported(value: object, depth: int) -> tuple[str, str] | None:
    """The type and place of the first part of a non-scalar that MessagePack would change."""
    if depth > _MAX_DEPTH:
        raise UnsupportedValue(f"the value contains itself, or is nested more than {_MAX_DEPTH} deep")
    parts: Any
    if type(value) is list:
        parts = enumerate(value)
    elif type(value) is dict:
        if odd := set(map(type, value)) - _SCALARS:
            return odd.pop().__name__, " has a key that"
        parts = value.items()
    else:
        return type(value).__name__, ""
    for index, part in parts:
        if type(part) not in _SCALARS and (found := _find_unsupported(part, depth + 1)):
            return found[0], f"[{index!r}]{found[1]}"
    return None


def _check_round_trip(value: object, data: bytes, as_type: Any) -> None:
    try:
        restored = decode(data, as_type)
    except (WrongType, TypeError) as error:
        raise UnsupportedValue(f"cannot store this {type(value).__name__}: {error}") from None
    if restored != value:
        raise UnsupportedValue(
            f"this {type(value).__name__} would not come back equal when read as {_type_name(as_type)}"
        )


def _type_name(as_type: Any) -> str:
    return as_type.__name__ if isinstance(as_type, type) else str(as_type)
