"""Reads a command line, or the variables that stand for one, by the table of flags."""

import re
import shlex
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field

import click

from supervisor.cli.compat.rules import Assignment, Note, Rule, UnsupportedFlag, Variable, ours
from supervisor.cli.compat.table import BOTH, GUNICORN, UVICORN
from supervisor.settings import OPTIONS, flag
from supervisor.settings.formats import switch

_OWN_FLAGS = {flag(name): name for name in OPTIONS if name != "app"}
_OFF_FLAGS = {f"--no-{each[2:]}": name for each, name in _OWN_FLAGS.items() if OPTIONS[name].parse is switch}
_RULES = {each: ours(each) for each in _OWN_FLAGS} | {
    spelling: rule for rule in (*BOTH, *UVICORN, *GUNICORN) for spelling in rule.flags.split()
}
# uvicorn's variables for these are in the plural, and hold several values.
_LISTS = ("--header", "--reload-dir", "--reload-include", "--reload-exclude")


@dataclass
class Reading:
    settings: list[Assignment] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    rest: list[str] = field(default_factory=list)
    """The app, and whatever is for click to act on or to refuse."""

    def apply(self, rule: Rule, label: str, value: str) -> None:
        try:
            for effect in rule.convert(value):
                if isinstance(effect, Note):
                    self.notes.append(f"{label} {effect.text}")
                elif isinstance(effect, Variable):
                    self.variables[effect.name] = effect.value
                else:
                    if OPTIONS[effect.name].parse is switch:
                        switch(effect.value)
                    self.settings.append(effect)
        except UnsupportedFlag as refusal:
            raise click.UsageError(f"{label} is not supported: {refusal}") from None
        except ValueError as error:
            raise click.UsageError(f"invalid value {value!r} for {label}: {error}") from None

    def drop(self, names: set[str]) -> None:
        self.settings = [each for each in self.settings if each.name not in names]


def read_arguments(arguments: list[str], place: str = "") -> Reading:
    reading = Reading()
    words = deque(arguments)
    used = set()
    while words and words[0] != "--":
        word = words.popleft()
        spelling, value = _split(word)
        if word in _OFF_FLAGS:
            reading.settings.append(Assignment(_OFF_FLAGS[word], "false"))
        elif rule := _RULES.get(spelling):
            if value is None:
                value = _take_value(rule, spelling + place, words)
            elif not rule.takes_value and not rule.optional_values:
                raise click.UsageError(f"{spelling}{place} takes no value")
            reading.apply(rule, spelling + place, value)
            used.add(spelling)
        else:
            reading.rest.append(word)
    reading.rest += words
    if used & {"--uds", "--fd"}:
        reading.drop({"host", "port"})  # uvicorn ignores them too in this case.
    return reading


def _split(word: str) -> tuple[str, str | None]:
    if match := re.fullmatch(r"(--[^=]+)=(.*)|(-[a-zA-Z])=?(.+)", word, re.DOTALL):
        return (match[1], match[2]) if match[1] else (match[3], match[4])
    return word, None


def _take_value(rule: Rule, label: str, words: deque[str]) -> str:
    if words and (rule.takes_value or words[0].lower() in rule.optional_values):
        return words.popleft()
    if rule.takes_value:
        raise click.UsageError(f"{label} needs a value")
    return "true"


def read_gunicorn_variable(environment: Mapping[str, str]) -> Reading:
    try:
        words = shlex.split(environment.get("GUNICORN_CMD_ARGS", ""))
    except ValueError as error:
        raise click.UsageError(f"cannot split GUNICORN_CMD_ARGS into words: {error}") from None
    reading = read_arguments(words, " in GUNICORN_CMD_ARGS")
    if reading.rest:
        raise click.UsageError(f"GUNICORN_CMD_ARGS has {reading.rest[0]!r}, which is not a known flag")
    return reading


def read_uvicorn_variables(environment: Mapping[str, str]) -> Reading:
    reading = Reading()
    for spelling in (each for rule in (*BOTH, *UVICORN) for each in rule.flags.split()):
        name = "UVICORN_" + spelling[2:].upper().replace("-", "_") + "S" * (spelling in _LISTS)
        # UVICORN_VERSION is how many an image pins the package.
        if not (value := environment.get(name)) or spelling == "--version":
            continue
        if value.lower() in ("0", "false", "f", "no", "n", "off") and f"--no-{spelling[2:]}" in _RULES:
            spelling = f"--no-{spelling[2:]}"
        for each in value.split() if spelling in _LISTS else [value]:
            reading.apply(_RULES[spelling], name, each)
    if environment.get("UVICORN_UDS") or environment.get("UVICORN_FD"):
        reading.drop({"host", "port"})
    return reading
