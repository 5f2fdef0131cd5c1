"""The flags whose values, and not only whose names, differ from ours."""

import re
from collections.abc import Iterator

from supervisor.cli.compat.rules import (
    Assignment,
    Convert,
    Effect,
    Note,
    UnsupportedFlag,
    Variable,
    checked,
    ignoring,
)
from supervisor.settings import DEFAULTS, flag, formats

MOVE_CONFIG = "move its settings to asgi-supervisor.toml, and its hooks to the app's lifespan"
PROXY_MODES = ("off", "auto", "v1", "v2")

_ASGI_WORKERS = re.compile(
    r"asgi|gunicorn\.workers\.gasgi\.ASGIWorker|uvicorn(\.workers|_worker)\.Uvicorn(H11)?Worker"
)


def respelt(name: str, spellings: dict[str, str]) -> Convert:
    return lambda value: [Assignment(name, spellings.get(value.lower(), value))]


def prefixed(prefix: str) -> Convert:
    return lambda value: [checked("bind", prefix + value)]


def limit(name: str) -> Convert:
    """One that 0 switches off there, and nothing here."""

    def convert(value: str) -> Iterator[Effect]:
        if value == "0":
            yield ignoring(f"0 would lift a limit that always applies here; raise `{flag(name)}` if need be")
        else:
            yield checked(name, value)

    return convert


def bind(value: str) -> Iterator[Effect]:
    value = value.removeprefix("tcp://")
    # Digits alone are a port that lacks its host, which our own error explains.
    is_host = re.fullmatch(r"\[[^\]]+\]|[\w.-]+", value) and not value.isdigit()
    yield Assignment("bind", f"{value}:8000" if is_host else value)


def config(value: str) -> Iterator[Effect]:
    if value.endswith(".py") or value.startswith(("python:", "file:")):
        raise UnsupportedFlag(f"a config file in Python is not read; {MOVE_CONFIG}")
    yield Assignment("config", value)


def environment(value: str) -> Iterator[Effect]:
    name, has_value, content = value.partition("=")
    if not name or not has_value:
        raise ValueError("expected NAME=VALUE")
    yield Variable(name, content)


def field_size(value: str) -> Iterator[Effect]:
    usual = formats.size(DEFAULTS["max_header_size"])
    if (size := formats.integer(0)(value)) > usual:
        yield Assignment("max_header_size", str(size + usual), implied=True)
    else:
        yield ignoring("headers are limited together, by `--max-header-size`")


def hang_timeout(value: str) -> Iterator[Effect]:
    yield checked("hang_timeout", value)
    # It limits start-up too there, and a slow import is a common reason to raise it.
    seconds = formats.duration(value) or formats.duration("1d")
    if seconds > formats.duration(DEFAULTS["startup_timeout"]):
        yield Assignment("startup_timeout", f"{seconds:f}", implied=True)


def http_protocols(value: str) -> Iterator[Effect]:
    protocols = {each.strip() for each in value.lower().split(",")}
    if not protocols <= {"h1", "h2"}:
        raise UnsupportedFlag("only h1 and h2 are spoken; leave the others to a proxy")
    yield Assignment("http2", str("h2" in protocols))


def http2_cleartext(value: str) -> Iterator[Effect]:
    if value == "upgrade":
        raise UnsupportedFlag(
            "`Upgrade: h2c` is answered in HTTP/1.1; give `--http2` and use prior knowledge"
        )
    yield ignoring("`--http2` accepts prior knowledge from any peer, and never `Upgrade: h2c`")


def import_path(value: str) -> Iterator[Effect]:
    # gunicorn puts each in front of the one before.
    for folder in reversed(value.split(",")):
        yield checked("import_path", folder)


def access_log_file(value: str) -> Iterator[Effect]:
    yield Assignment("access_log", str(value != "/dev/null"))
    if value != "/dev/null":
        yield Assignment("access_log_file", value)


def proxy_protocol(value: str) -> Iterator[Effect]:
    yield Assignment("proxy_protocol", "true" if value in ("auto", "v1", "v2") else value)


def trusted_peers(value: str) -> Iterator[Effect]:
    peers = ["unix" if each.strip().startswith("/") else each for each in value.split(",")]
    yield Assignment("forwarded_allow_ips", ",".join(peers))


def python_umask(value: str) -> Iterator[Effect]:
    if not re.fullmatch(r"0o?[0-7]*|0x[0-9a-f]+|[1-9][0-9]*", value := value.lower()):
        raise ValueError("expected a mask such as 027")
    yield checked("umask", f"{int(value, 8 if re.match(r'0[0-7]', value) else 0):03o}")


def umask(value: str) -> Iterator[Effect]:
    if re.fullmatch(r"[1-7][0-7]{1,2}", value):
        yield Note(f"is read as octal, where gunicorn reads it as decimal; write 0{value} to say so")
    yield from python_umask(value) if value.startswith("0x") else [Assignment("umask", value)]


def worker_class(value: str) -> Iterator[Effect]:
    if value == "sync":
        yield Assignment("wsgi_threads", "1", implied=True)  # The app may not be safe in threads.
    elif value != "gthread" and not _ASGI_WORKERS.fullmatch(value):
        raise UnsupportedFlag(
            "ASGI apps run on uvloop and WSGI apps in threads; leave it out, give a subclass's options as "
            "flags, and in place of greenlets raise `--wsgi-threads`"
        )
