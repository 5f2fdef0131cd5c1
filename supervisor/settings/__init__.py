"""Every option: declared in `declaration`, checked in `parsing`, gathered from its places in `sources`."""

from supervisor.settings.declaration import (
    DEFAULTS,
    MAX_WORKERS,
    OPTIONS,
    VARIABLE_PREFIX,
    Settings,
    by_topic,
    flag,
    variable,
)
from supervisor.settings.parsing import (
    StartupError,
    option_suggestion,
    parse_options,
    parse_settings,
    suggestion,
)

__all__ = [
    "DEFAULTS",
    "MAX_WORKERS",
    "OPTIONS",
    "VARIABLE_PREFIX",
    "Settings",
    "StartupError",
    "by_topic",
    "flag",
    "option_suggestion",
    "parse_options",
    "parse_settings",
    "suggestion",
    "variable",
]
