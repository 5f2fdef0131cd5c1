"""Uses python-dotenv's parser, since its public calls skip bad lines and expand inside single quotes."""

import io
from collections.abc import Iterator, Mapping

from dotenv.parser import parse_stream
from dotenv.variables import parse_variables


def statements(text: str) -> Iterator[tuple[str | None, str | None, str, int, bool]]:
    """The name, value, source and first line of each, and whether it is broken."""
    for each in parse_stream(io.StringIO(text)):
        yield each.key, each.value, each.original.string, each.original.line, each.error


def expand(value: str, known: Mapping[str, str]) -> str:
    return "".join(part.resolve(known) for part in parse_variables(value))
