"""Imports the app, and says plainly why when it cannot."""

import ast
import gc
import importlib
import os
import sys
import traceback
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, NamedTuple

from supervisor.ipc.messages import Load
from supervisor.protocols.asgi import App
from supervisor.protocols.lifespan import LifespanFailed
from supervisor.settings import Settings, StartupError, suggestion
from supervisor.system.terminal import printable, shortened
from supervisor.worker import OWN_CODE
from supervisor.worker.app.interfaces import adapt, mismatch

_OWN_FRAMES = (
    OWN_CODE,
    os.path.dirname(importlib.__file__),
    "<frozen",
)
_IMPORT_THRESHOLD = 200_000


class Imported(NamedTuple):
    target: object
    changed_code: str | None


def import_target(load: Load) -> Imported:
    """Import the object that MODULE:APP names, or that MODULE:FUNCTION(ARGUMENTS) returns."""
    module_name, _, expression = load.settings.app.partition(":")
    attributes, is_call, _ = expression.partition("(")
    known = set(sys.modules)
    # An import makes objects that mostly stay, so collecting during it, or visiting them later, is wasted.
    usual_threshold = gc.get_threshold()[0]
    gc.set_threshold(_IMPORT_THRESHOLD)
    try:
        target: object = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not error.name or not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise StartupError(_missing_module(error.name, load.app_directory)) from None
    if gc.get_threshold()[0] == _IMPORT_THRESHOLD:
        gc.set_threshold(usual_threshold)
    gc.freeze()
    for name in attributes.split("."):
        if not hasattr(target, name):
            raise StartupError(_missing_attribute(target, name, load.settings.app))
        target = getattr(target, name)
    if is_call:
        # The call comes before the loop runs, since such a function often talks to a database.
        target = _call(target, load.settings.app, *_literal_arguments(expression))
    return Imported(target, _changed_source(set(sys.modules) - known, load.released_at))


def _literal_arguments(expression: str) -> tuple[list[object], dict[str, object]]:
    with suppress(SyntaxError, ValueError, TypeError):
        match ast.parse(expression, mode="eval").body:
            case ast.Call(ast.Name() | ast.Attribute() as function, arguments, keywords):
                if "(" not in ast.unparse(function) and all(each.arg for each in keywords):
                    named = {str(each.arg): ast.literal_eval(each.value) for each in keywords}
                    return [ast.literal_eval(each) for each in arguments], named
    raise StartupError(
        f'{expression} is not one call with literal arguments: write it like \'main:create_app("live", '
        "debug=False)', with the quotes for the shell"
    )


def _call(factory: Any, app: str, arguments: list[object], keywords: dict[str, object]) -> object:
    reason = mismatch(factory, *arguments, **keywords) if callable(factory) else "it is not a function"
    if reason:
        raise StartupError(
            f"cannot call {app}: {reason}; if it is the app itself, leave out --factory or the brackets"
        )
    made = factory(*arguments, **keywords)
    if isinstance(made, Coroutine):
        made.close()
        raise StartupError(f"{app} is async: make the app in a plain function, and await in its lifespan")
    if made is None:
        raise StartupError(f"{app} returned None: end it with `return app`")
    return made


def _changed_source(modules: set[str], released_at: float) -> str | None:
    """Name a source file that changed after the release began, if one did."""
    for name in sorted(modules):
        with suppress(OSError, KeyError, AttributeError, TypeError):
            # getattr would make a lazy module load.
            origin: str = object.__getattribute__(sys.modules[name], "__spec__").origin
            if os.stat(origin).st_ctime > released_at:
                return origin
    return None


def _missing_module(name: str, directory: str) -> str:
    if not os.path.isdir(directory):
        return f"there is no folder {directory} to import {name!r} from: check --app-dir"
    package, _, last = name.rpartition(".")
    nearby: list[str] = []
    with suppress(OSError):
        nearby = [
            entry.removesuffix(".py") for entry in os.listdir(os.path.join(directory, *package.split(".")))
        ]
    fix = suggestion(last, nearby) or "; run from the app's folder or give --app-dir"
    return f"there is no module {name!r} in {directory} or installed{fix}"


def _missing_attribute(owner: object, name: str, app: str) -> str:
    names = [each for each in dir(owner) if not each.startswith("_")]
    usual = [each for each in ("app", "application", "api", "create_app") if each in names]
    fix = suggestion(name, names) or (
        f"; did you mean {usual[0]!r}?" if usual else "; check the name after ':'"
    )
    return f"{app} does not exist: {getattr(owner, '__name__', 'it')!r} has no attribute {name!r}{fix}"


def build_app(target: object, settings: Settings) -> App:
    return adapt(_call(target, settings.app, [], {}) if settings.factory else target, settings)


def describe_failure(error: BaseException) -> str:
    """One line for a mistake in the options; the traceback, from the app's first frame, for the app's own."""
    if isinstance(error, StartupError | LifespanFailed):
        text = str(error)
        if isinstance(error, LifespanFailed) and error.__cause__:
            text += f"; {describe_failure(error.__cause__)}"
    else:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename.startswith(_OWN_FRAMES):
            frames = frames.tb_next
        text = "the app raised an exception:\n" + "".join(traceback.format_exception(None, error, frames))
    return printable(shortened(text.rstrip()))
