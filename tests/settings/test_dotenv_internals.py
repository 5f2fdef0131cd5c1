"""These fail when python-dotenv changes its parser, which is not part of its public API."""

import pytest

from supervisor.settings.dotenv_internals import expand, statements


def test_each_statement_comes_with_its_source_and_its_first_line():
    assert list(statements("# note\n\nexport A='${B}'\nC=\"1\n2\"\nD\nE='open\nF=\n")) == [
        (None, None, "# note\n", 1, False),
        ("A", "${B}", "\nexport A='${B}'\n", 2, False),
        ("C", "1\n2", 'C="1\n2"\n', 4, False),
        ("D", None, "D\n", 6, False),
        (None, None, "E='open\n", 7, True),
        ("F", "", "F=\n", 8, False),
    ]


@pytest.mark.parametrize(
    ("value", "expanded"),
    [
        ("<${A}/${A:-other}>", "<a/a>"),
        ("${UNSET}${UNSET:-other}", "other"),
        ("${EMPTY:-other}", ""),
        ("$A ${A", "$A ${A"),
        ("${ELSEWHERE}", ""),
    ],
)
def test_only_the_given_variables_are_expanded(monkeypatch, value, expanded):
    monkeypatch.setenv("ELSEWHERE", "set")
    assert expand(value, {"A": "a", "EMPTY": ""}) == expanded
