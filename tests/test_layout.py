"""Rules for the source as a whole. Those on who may import whom are in pyproject.toml."""

import ast
import graphlib
import subprocess
import sys
from collections import Counter

import grimp
import pytest

from tests.support.server import ROOT

SOURCES = sorted((ROOT / "supervisor").rglob("*.py"))
# The modules that supervisord installs in a package of the same name.
TAKEN = """childutils compat confecho datatypes dispatchers events http http_client loggers medusa options
pidproxy poller process rpcinterface scripts skel socket_manager states supervisorctl supervisord templating
tests ui web xmlrpc"""


def run(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT)


def loaded_by(code):
    return run(f"{code}\nimport sys; print(*sys.modules)").split()


@pytest.fixture(scope="module")
def imports():
    """By module. Those inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph("supervisor", cache_dir=None)
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


def test_no_files_import_each_other_in_a_circle(imports):
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(SOURCES)


def test_a_protocol_imports_another_only_to_upgrade(imports):
    parts = {module: module.split(".")[2] for module in imports if module.startswith("supervisor.protocols.")}
    edges = {(parts[source], parts.get(target)) for source in parts for target in imports[source]}
    crossing = {edge for edge in edges if edge[1] in ("http1", "http2", "websocket") and edge[0] != edge[1]}
    assert crossing == {("http1", "websocket"), ("opening", "http1"), ("opening", "http2")}


def test_no_two_classes_have_one_name():
    trees = [ast.parse(path.read_text()) for path in SOURCES]
    names = Counter(
        each.name.lstrip("_") for tree in trees for each in tree.body if type(each) is ast.ClassDef
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_no_module_has_the_name_of_one_of_supervisord():
    assert not {path.stem for path in (ROOT / "supervisor").iterdir()} & set(TAKEN.split())


def test_importing_starts_nothing_and_leaves_the_environment_alone():
    paths = [each for each in SOURCES if each.stem not in ("__main__", "__init__", "hosted_master")]
    modules = ", ".join(".".join(each.relative_to(ROOT).with_suffix("").parts) for each in paths)
    code = f"import os, threading; before = dict(os.environ); import {modules}; "
    assert run(code + "print(os.environ == before, threading.active_count())") == "True 1\n"


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("from supervisor import cluster, offload, server, throttle", ["in_worker", "in_master", "asyncio"]),
        ("import supervisor.cli.control", ["in_worker", "in_master", "asyncio"]),
        ("import supervisor.cli.run, supervisor.assembly.startup", ["asyncio", "psutil"]),
        ("import supervisor.assembly.master", ["in_worker", "supervisor.worker", "supervisor.protocols"]),
        ("import supervisor.assembly.children", ["in_master", "supervisor.master"]),
    ],
    ids=["public API", "commands", "before the first template", "master", "template"],
)
def test_each_process_loads_only_its_own_side(code, unwanted):
    assert [module for module in loaded_by(code) if any(part in module for part in unwanted)] == []


@pytest.mark.parametrize("package", ["cluster", "offload", "server", "throttle"])
def test_each_public_name_is_there(package):
    code = f"import supervisor.{package} as it; from supervisor.{package} import *; "
    assert run(code + "print(all(each in globals() and each in dir(it) for each in it.__all__))") == "True\n"
