"""Checks of arguments. One that could not be sent would take its whole batch of requests down with it."""

from supervisor.cluster.errors import LimitExceeded
from supervisor.cluster.messages import COUNTER_MAX, MAX_NAME_SIZE, MAX_SECONDS


def checked_name(name: str, what: str = "key") -> str:
    if type(name) is str and name.isascii() and len(name) <= MAX_NAME_SIZE:
        return name
    if not isinstance(name, str):
        raise TypeError(f"a {what} must be a str, not {type(name).__name__}")
    encoded = name.encode()
    if len(encoded) > MAX_NAME_SIZE:
        raise LimitExceeded(f"a {what} of {len(encoded)} bytes is over the limit of {MAX_NAME_SIZE}")
    return encoded.decode()  # This makes a plain str of a subclass.


def checked_integer(number: int, what: str, lowest: int) -> int:
    if type(number) is not int:
        raise TypeError(f"{what} must be an int, not {type(number).__name__}")
    if not lowest <= number <= COUNTER_MAX:
        raise ValueError(f"{what} must be from {lowest} to {COUNTER_MAX}")
    return number


def checked_ttl(ttl: float | None) -> float | None:
    if ttl == 0:
        raise ValueError("ttl must be above zero, or None for no expiry")
    return checked_seconds(ttl, "ttl")


def checked_seconds(seconds: float | None, what: str) -> float | None:
    if seconds is None:
        return None
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise TypeError(f"{what} must be a number of seconds or None, not {type(seconds).__name__}")
    if not 0 <= seconds <= MAX_SECONDS:
        raise ValueError(f"{what} must be a number of seconds from 0 to {MAX_SECONDS}, not {seconds}")
    return float(seconds)
