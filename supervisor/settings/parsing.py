"""Checks options by their declaration, and suggests the right name for a wrong one."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from supervisor.settings.declaration import OPTIONS, Settings, flag

# For these names of gunicorn.conf.py and uvicorn.run(), the nearest of ours is none or the wrong one.
_THEIR_NAMES = {
    "accesslog": "access_log_file",
    "errorlog": "log_file",
    "fd": "bind",
    "limit_request_line": "max_url_size",
    "pythonpath": "import_path",
    "raw_env": "env_file",
    "reuse_port": "share_port",
    "threads": "wsgi_threads",
    "timeout": "hang_timeout",
    "timeout_graceful_shutdown": "graceful_timeout",
    "uds": "bind",
    "worker_class": "interface",
    "wsgi_app": "app",
}


class StartupError(Exception):
    """The server cannot start. The message names the cause and, where it can, the fix."""


def parse_settings(given: Mapping[str, object]) -> Settings:
    """Check options given as text or as Python values. None stands for the default."""
    return Settings(**parse_options(given))


def parse_options(given: Mapping[str, object], label: Callable[[str], str] = flag) -> dict[str, Any]:
    """`label` gives an option's name as the user wrote it."""
    parsed: dict[str, Any] = {}
    for name, value in given.items():
        if name not in OPTIONS:
            raise StartupError(f"there is no option {name!r}{option_suggestion(name, str)}")
        if value is None:
            continue
        if not OPTIONS[name].separator:
            parsed[name] = _parse(name, value, label)
        elif several := value if isinstance(value, list | tuple) else [value]:
            parsed[name] = tuple(dict.fromkeys(_parse(name, each, label) for each in several))
    for name in ("host", "port"):
        if "bind" in parsed and name in parsed:
            raise StartupError(f"{label('bind')} replaces {label(name)}: give one or the other")
    return parsed


def _parse(name: str, value: object, label: Callable[[str], str]) -> object:
    try:
        parsed = OPTIONS[name].parse(value)
        if isinstance(parsed, str) and re.search("[\0\ud800-\udfff]", parsed):
            raise ValueError("expected UTF-8 text without NUL characters")
        return parsed
    except ValueError as error:
        shown = "" if OPTIONS[name].secret else f" {value!r}"
        raise StartupError(f"invalid value{shown} for {label(name)}: {error}") from None


def option_suggestion(wrong: str, spell: Callable[[str], str]) -> str:
    """Like `suggestion`, for a key, a keyword or a variable. `spell` writes a name as one of those."""
    name = wrong.lower().replace("-", "_")
    nearest = _THEIR_NAMES.get(name) or _nearest(name, list(OPTIONS))
    return f"; did you mean {spell(nearest)!r}?" if nearest else ""


def suggestion(wrong: str, known: list[str]) -> str:
    """The end of an error message that offers the closest known name, if one is close."""
    return f"; did you mean {nearest!r}?" if (nearest := _nearest(wrong, known)) else ""


def _nearest(wrong: str, known: list[str]) -> str:
    import difflib

    return "".join(difflib.get_close_matches(wrong, known, n=1))
