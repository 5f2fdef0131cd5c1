"""Reads the config file and the env file. Their libraries load only when there is such a file."""

import os
import re
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from supervisor.settings import OPTIONS, StartupError, option_suggestion

TABLE = "asgi-supervisor"
_LARGEST = 1024 * 1024
_OUR_TABLE = re.compile(r"asgi.?supervisor", re.IGNORECASE).fullmatch


def read_text(path: Path, kind: str) -> str:
    try:
        status = path.stat()
        # A pipe would block the master, and have nothing left to give at the next reload.
        if not stat.S_ISREG(status.st_mode) and str(path) != os.devnull:
            raise StartupError(f"the {kind} {path} is not a regular file")
        if status.st_size > _LARGEST:
            raise StartupError(f"the {kind} {path} is over 1 MiB: is it the right file?")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise StartupError(f"cannot read the {kind} {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise StartupError(f"the {kind} {path} is not UTF-8: save it as UTF-8") from None


def normal(key: str) -> str:
    """A key, a table or a variable, without the differences of spelling that mean nothing."""
    return key.lower().replace("-", "_")


def default_config() -> str | None:
    """The file in the working folder that the command reads when none is named."""
    usual = f"{TABLE}.toml"
    try:
        found = sorted(each for each in os.listdir() if normal(each) == normal(usual))
    except OSError:  # A folder may let its files be read, but not listed.
        found = [usual] if os.path.lexists(usual) else []
    if len(found) > 1:
        raise StartupError(f"there are two config files, {found[0]} and {found[1]}: keep one")
    if found:
        return found[0]
    return "pyproject.toml" if _may_hold_settings(Path("pyproject.toml")) else None


def _may_hold_settings(pyproject: Path) -> bool:
    """A project with no table of ours must neither pay for parsing its file nor fail on it."""
    try:
        # Without its NULs, UTF-16 can be searched too, and so be refused by name.
        content = pyproject.read_bytes().replace(b"\0", b"") if pyproject.is_file() else b""
    except OSError:
        return True
    if not re.search(rb"(?i)asgi.?supervisor", content):
        return False
    try:
        document = _parse(pyproject)
    except StartupError:
        return bool(re.search(rb"""(?i)(\[ *|tool[]\s."']+)asgi.?supervisor[ "']*[].=]""", content))
    return any(re.fullmatch(r"(?i)((.*\.)?tools?\.)?asgi.?supervisor", each) for each in _paths(document))


def _paths(table: dict[str, Any], depth: int = 4) -> Iterator[str]:
    """Each key as a dotted path, so that a table of ours is found when it is misplaced too."""
    for key, value in table.items():
        yield key
        if depth > 1 and isinstance(value, dict):
            yield from (f"{key}.{rest}" for rest in _paths(value, depth - 1))


def _parse(path: Path) -> dict[str, Any]:
    import tomllib

    text = read_text(path, "config file")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hint = (
            "it has a no-break space" if "\xa0" in text else 'expected key = value, with quotes as in "30s"'
        )
        raise StartupError(f"{path} is not valid TOML: {error}; {hint}") from None


def _tables(parent: dict[str, Any], name: str) -> list[dict[str, Any]]:
    return [value for key, value in parent.items() if normal(key) == normal(name) and isinstance(value, dict)]


def read_config(path: Path) -> dict[str, Any]:
    """Its values, unchecked, by option name."""
    table = _parse(path)
    if "tool" in map(normal, table) or path.name == "pyproject.toml":
        ours = [each for tools in _tables(table, "tool") for each in _tables(tools, TABLE)]
        if len(ours) != 1:
            raise StartupError(f"{path} has {'more than one' if ours else 'no'} [tool.{TABLE}] table")
        if strays := [key for key in table if normal(key) in OPTIONS or _OUR_TABLE(key)]:
            raise StartupError(f"move {strays[0]!r} in {path} into the [tool.{TABLE}] table")
        table = ours[0]
    found = {}
    for key, value in table.items():
        name = normal(key)
        if isinstance(value, dict):
            raise StartupError(f"{path} has a table {key!r}: write each setting at the top, as key = value")
        if name == "config":
            raise StartupError(f"{path} has the key 'config': one config file cannot name another")
        if name not in OPTIONS:
            hint = option_suggestion(key, lambda each: each.replace("_", "-"))
            raise StartupError(f"{path} has an unknown key {key!r}{hint}")
        if name in found:
            raise StartupError(f"{path} has {key!r} twice, in two spellings: keep one")
        found[name] = value
    return found


def read_env_file(path: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that it adds to `environment`."""
    from supervisor.settings.dotenv_internals import expand, statements

    found: dict[str, str] = {}
    for key, value, source, line, is_broken in statements(read_text(path, "env file")):
        # The library would skip a bad line, and the release would start with a variable missing.
        if is_broken or "\0" in source or (key and (value is None or not re.fullmatch(r"[\w.:/-]+", key))):
            line += source[: len(source) - len(source.lstrip())].count("\n")
            raise StartupError(f"line {line} of the env file {path} is not NAME=value: check its quotes too")
        if key and value is not None and key not in environment:
            # Single quotes keep a password with ${ in it as it is, as they do in a shell.
            if not source.partition("=")[2].lstrip().startswith("'"):
                value = expand(value, {**found, **environment})
            found[key] = value
    return found
