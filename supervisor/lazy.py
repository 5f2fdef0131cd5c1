"""Lets a package import its public names on first use.

The master and the commands import a feature's messages, and with them its `__init__.py`. They should not have
to load the code that only an app calls.
"""

from importlib import import_module
from typing import Any


def export_lazily(package: dict[str, Any], usual_module: str, others: dict[str, str]) -> None:
    """`package` is its `globals()`. `others` lists, by module, the names that `usual_module` lacks."""
    modules = {name: module for module, names in others.items() for name in names.split()}

    def load(name: str) -> object:
        if name not in package["__all__"]:
            raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")
        module = import_module(modules.get(name, usual_module), package["__name__"])
        if name not in package:  # Importing a submodule of that name has put it there.
            package[name] = getattr(module, name)
        return package[name]

    package.update(__getattr__=load, __dir__=lambda: package["__all__"])
