"""What a flag of another server can turn into, and the kinds of rule that say so."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from supervisor.settings import OPTIONS, flag
from supervisor.settings.formats import switch


class Assignment(NamedTuple):
    name: str
    value: str
    implied: bool = False
    """It gives way to a flag that sets the same option outright."""


class Variable(NamedTuple):
    name: str
    value: str


class Note(NamedTuple):
    """Follows the flag's name in a line to the user."""

    text: str


class UnsupportedFlag(Exception):
    """Going on without the flag would change behaviour or safety. Says what to do instead."""


Effect = Assignment | Variable | Note
Convert = Callable[[str], Iterable[Effect]]


class Rule(NamedTuple):
    flags: str
    """Its spellings, with spaces between."""
    takes_value: bool
    convert: Convert
    """Raises UnsupportedFlag, or ValueError for a value that makes no sense."""
    meaning: str
    """For docs/migrating.md."""
    optional_values: tuple[str, ...] = ()
    """The words that, after a switch, are its value."""


def ours(flags: str, remark: str = "", convert: Convert | None = None) -> Rule:
    """A flag that we have too. The last spelling is ours."""
    name = flags.split()[-1].removeprefix("--").replace("-", "_")
    rule = renamed(flags, name, convert=convert or (lambda value: [Assignment(name, value)]))
    return rule._replace(meaning=f"The same. {remark}".strip())


def renamed(flags: str, name: str, remark: str = "", convert: Convert | None = None) -> Rule:
    convert = convert or (lambda value: [checked(name, value)])
    return Rule(flags, OPTIONS[name].parse is not switch, convert, f"`{flag(name)}`. {remark}".strip())


def checked(name: str, value: str) -> Assignment:
    """Checked now, so that an error names the flag that the user wrote."""
    OPTIONS[name].parse(value)
    return Assignment(name, value)


def needless(flags: str, reason: str) -> Rule:
    """A switch that asks for what we do anyway."""
    return Rule(flags, False, lambda _: [], f"Not needed: {reason}.")


def ignored(flags: str, advice: str, takes_value: bool = True) -> Rule:
    return Rule(flags, takes_value, lambda _: [ignoring(advice)], f"Ignored: {advice}.")


def ignoring(advice: str) -> Note:
    return Note(f"is ignored: {advice}")


def refused(flags: str, advice: str, takes_value: bool = True, but: tuple[str, ...] = ()) -> Rule:
    """`but` lists the values that ask for nothing we lack."""

    def convert(value: str) -> list[Effect]:
        if value not in but:
            raise UnsupportedFlag(advice)
        return []

    exceptions = f", but for {', '.join(f'`{each}`' for each in but)}" if but else ""
    return Rule(flags, takes_value, convert, f"Refused{exceptions}: {advice}.")
