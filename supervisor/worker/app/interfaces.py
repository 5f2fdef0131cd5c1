"""Tells ASGI 3, ASGI 2 and WSGI apps apart, and makes an ASGI 3 app of each."""

import inspect
from annotationlib import Format
from inspect import Parameter
from typing import Any, cast

from supervisor.protocols.asgi import App, Receive, Scope, Send
from supervisor.settings import Settings, StartupError

_ARGUMENTS = {
    "asgi3": ("scope", "receive", "send"),
    "asgi2": ("scope",),
    "wsgi": ("environ", "start_response"),
}
_ANYTHING = inspect.Signature([Parameter("arguments", Parameter.VAR_POSITIONAL)])


def adapt(target: Any, settings: Settings) -> App:
    if not callable(target):
        raise StartupError(
            f"{settings.app} is of type {type(target).__name__}, which is not an ASGI or WSGI app"
        )
    interface = _detect(target, settings) if settings.interface == "auto" else settings.interface
    arguments = _ARGUMENTS[interface]
    if mismatch(target, *arguments) or (interface != "asgi3" and _is_async(target)):
        raise StartupError(
            f"{settings.app} is not an app for --interface {interface}, which is called with "
            f"({', '.join(arguments)}): leave out --interface"
        )
    if interface == "wsgi":
        return _from_wsgi(target, settings)
    return _from_asgi2(target) if interface == "asgi2" else cast(App, target)


def mismatch(function: Any, /, *arguments: object, **keywords: object) -> str | None:
    """Why `function` cannot be called with these arguments, if it cannot."""
    try:
        _signature(function).bind(*arguments, **keywords)
    except TypeError as error:
        return str(error)
    return None


def _detect(target: Any, settings: Settings) -> str:
    signature = _signature(target)
    if _is_variadic(signature) and not _is_async(target):
        signature = _signature(target, follow_wrapped=True)  # A decorator passes everything on.
    required = [
        each.name
        for each in signature.parameters.values()
        if each.default is each.empty and each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]
    takes_three = not mismatch(target, *_ARGUMENTS["asgi3"])
    if _is_async(target):
        if takes_three:
            return "asgi3"
    elif len(required) == 2:
        return "wsgi"
    elif len(required) == 1 and "scope" in required[0]:
        # The name decides, or a factory that takes its configuration would start and fail every request.
        return "asgi2"
    elif takes_three and (len(required) == 3 or (_is_variadic(signature) and not inspect.isclass(target))):
        return "asgi3"
    elif not required and not settings.factory:
        raise StartupError(f"{settings.app} needs no arguments: if it makes the app, add --factory")
    raise StartupError(
        f"{settings.app} takes ({', '.join(signature.parameters)}), but an ASGI app takes (scope, receive, "
        "send) and a WSGI app (environ, start_response): name the app itself, call a plain function that "
        "makes it, as in 'main:create_app(\"live\")', or give --interface"
    )


def _called(target: Any) -> Any:
    # Some middleware keeps __call__ on the instance, where inspect does not look.
    is_instance = inspect.ismemberdescriptor(inspect.getattr_static(type(target), "__call__", None))
    return target.__call__ if is_instance else target


def _signature(target: Any, follow_wrapped: bool = False) -> inspect.Signature:
    try:
        # Annotations stay text, since they may name what is imported only for type checkers.
        return inspect.signature(
            _called(target), follow_wrapped=follow_wrapped, annotation_format=Format.STRING
        )
    except ValueError:  # Compiled code may have no signature.
        return _ANYTHING


def _is_variadic(signature: inspect.Signature) -> bool:
    return any(each.kind is each.VAR_POSITIONAL for each in signature.parameters.values())


def _is_async(target: Any) -> bool:
    return not inspect.isclass(target) and any(map(inspect.iscoroutinefunction, (target, target.__call__)))


def _from_asgi2(target: Any) -> App:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        scope["asgi"] = scope["asgi"] | {"version": "2.0"}
        await target(scope)(receive, send)

    return app


def _from_wsgi(target: Any, settings: Settings) -> App:
    try:
        from supervisor.worker.app.wsgi import from_wsgi
    except ModuleNotFoundError as error:
        raise StartupError(f"{settings.app} is a WSGI app, which needs a2wsgi: pip install a2wsgi") from error
    return from_wsgi(target, settings)
