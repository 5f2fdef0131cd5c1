"""Counts imports inside functions and under TYPE_CHECKING too."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

from supervisor import protocols

ROOT = Path(protocols.__file__).parent


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


GRAPH = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): {
        name.removeprefix("supervisor.protocols.")
        for name in imported(path)
        if "supervisor.protocols." in name
    }
    for path in ROOT.rglob("*.py")
}


def test_no_files_import_each_other_in_a_circle():
    TopologicalSorter(GRAPH).prepare()


def test_a_protocol_imports_another_only_to_upgrade():
    edges = {(source.split(".")[0], target.split(".")[0]) for source in GRAPH for target in GRAPH[source]}
    crossing = {edge for edge in edges if edge[1] in ("http1", "http2", "websocket") and edge[0] != edge[1]}
    assert crossing == {("http1", "websocket"), ("opening", "http1"), ("opening", "http2")}
