"""Applies --log-config. It may name the app's own classes, so the master never reads it."""

import io
import json
import logging.config
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from supervisor.settings import StartupError
from supervisor.settings.files import read_text


def apply_log_config(name: str) -> None:
    text = read_text(path := Path(name).absolute(), "log config")
    try:
        if parse := _PARSERS.get(path.suffix.lower()):
            logging.config.dictConfig({"disable_existing_loggers": False, **parse(text)})
        else:
            logging.config.fileConfig(io.StringIO(text), disable_existing_loggers=False)
    except StartupError:
        raise
    except Exception as error:
        cause = f" ({error.__cause__})" if error.__cause__ else ""
        problem = f"{error} is missing" if isinstance(error, KeyError) else f"{error}{cause}"
        raise StartupError(f"cannot use the log config {path}: {' '.join(problem.split())}") from None
    logging.getLogger("supervisor.access")  # Once it exists, access lines go to the handlers that it reaches.


def _yaml(text: str) -> Any:
    try:
        import yaml
    except ModuleNotFoundError:
        raise StartupError("a YAML log config needs the PyYAML package: pip install pyyaml") from None
    return yaml.safe_load(text)


_PARSERS: dict[str, Callable[[str], Any]] = {
    ".json": json.loads,
    ".toml": tomllib.loads,
    ".yaml": _yaml,
    ".yml": _yaml,
}
