import importlib
import os

import pytest


def need(*modules):
    """Skip without these, except in CI. Returns the first."""
    load = importlib.import_module if os.environ.get("CI") else pytest.importorskip
    first, *_ = [load(module) for module in modules]
    return first
