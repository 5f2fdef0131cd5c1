"""Names the route of a request, and matches requests against --offload rules."""

import re
from collections.abc import Iterable, Mapping

_LONGEST = 32
_WORD = re.compile(r"[\w.~@:+=,-]{0,64}", re.ASCII)
_LOOKS_LIKE_ID = re.compile(r"\d.*|(?=.*\d).{8,}")
_WILDCARD = re.compile(r"(\{[\w:]*\})")
_ANYTHING = re.compile(r"\*|\{\w*:path\}")


def route_of(method: str, path: str, parameters: Mapping[str, object]) -> str:
    """`GET /users/7/report` becomes `GET /users/{id}/report`, which is also a rule that matches it.

    `parameters` are the values that the app's router took from the path, if it tells.
    """
    known = {str(value).strip("/") for value in parameters.values()}
    tails = [value for value in known if "/" in value and path.endswith(f"/{value}")]
    *segments, last = (path.removesuffix(tails[0]) if tails else path).split("/", _LONGEST)
    is_cut = bool(tails) or len(segments) == _LONGEST
    segments.append("" if is_cut else last)
    for position, segment in enumerate(segments):
        if segment and (
            segment in known or _LOOKS_LIKE_ID.fullmatch(segment) or not _WORD.fullmatch(segment)
        ):
            segments[position] = "{id}"
    return f"{method} {'/'.join(segments)}{'*' * is_cut}"


class Rules:
    """In a rule, `*` stands for anything and `{name}` for one segment. The method is optional."""

    def __init__(self, rules: Iterable[str]) -> None:
        self._rules = list(rules)
        either = "|".join(f"({_expression(rule)})" for rule in self._rules)
        self._match = re.compile(either or "(?!)", re.DOTALL).fullmatch

    def find(self, method: str, path: str) -> str | None:
        """The first rule that matches."""
        match = self._match(f"{method} {path}")
        return self._rules[match.lastindex - 1] if match and match.lastindex else None


def _expression(rule: str) -> str:
    method, _, path = ("", "", rule) if rule.startswith("/") else rule.partition(" ")
    first, *others = [
        "".join("[^/]+" if index % 2 else re.escape(text) for index, text in enumerate(_WILDCARD.split(part)))
        for part in _ANYTHING.split(path)
    ]
    # Atomic groups keep the time linear, however many stars there are.
    rest = "".join(f"(?>.*?{part})" for part in others[:-1]) + "".join(f".*{part}" for part in others[-1:])
    return (re.escape(method) or r"\S+") + " " + first + rest
