"""Reads the Redis settings without importing the redis package, which the master never loads."""

import importlib.util
import os
import re
from urllib.parse import parse_qsl, urlsplit

from supervisor.cluster.messages import RedisConfig
from supervisor.settings import Settings, StartupError

_URL_OPTIONS = {"db", "username", "password", "client_name"}
_TLS_OPTIONS = {
    f"ssl_{name}" for name in ("ca_certs", "ca_path", "certfile", "keyfile", "cert_reqs", "check_hostname")
}
_SHORTEST_LEASE = 0.1


def redis_config(settings: Settings) -> RedisConfig | None:
    if not settings.state:
        return None
    namespace = settings.state_namespace or settings.app
    return RedisConfig(settings.state, namespace, settings.state_lease)


def without_secrets(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def check_settings(settings: Settings) -> None:
    if not settings.state:
        return
    # The URL may hold a password, so no message repeats any of it.
    if problem := _url_problem(settings.state):
        raise StartupError(f"invalid value for --state: {problem}")
    if settings.state_lease < _SHORTEST_LEASE:
        raise StartupError("invalid value for --state-lease: expected at least 100ms")
    if importlib.util.find_spec("redis") is None:
        raise StartupError("--state needs the redis package: pip install 'redis[hiredis]'")


def _url_problem(url: str) -> str | None:
    expected = "expected redis://HOST:PORT/DB, rediss://HOST:PORT/DB or unix:///PATH"
    hint = f"{expected}, with any special characters of a password percent-encoded"
    if not url.startswith(("redis://", "rediss://", "unix://")):
        return expected
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return hint
    if parts.scheme == "unix":
        is_valid = not parts.hostname and len(parts.path) > 1
    else:
        is_valid = bool(parts.hostname and port != 0 and re.fullmatch(r"(/[0-9]{0,9})?", parts.path))
    options = dict(parse_qsl(parts.query))
    if not is_valid or parts.fragment or not re.fullmatch(r"[0-9]{1,9}", options.get("db", "0")):
        return hint
    allowed = _URL_OPTIONS | (_TLS_OPTIONS if parts.scheme == "rediss" else set())
    if options.keys() - allowed:
        return f"the URL's query may hold only {', '.join(sorted(allowed))}"
    if options.get("ssl_cert_reqs", "none") not in ("none", "optional", "required"):
        return "ssl_cert_reqs must be none, optional or required"
    for name in ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile"):
        if name in options and not os.path.exists(options[name]):
            return f"the file that {name} names does not exist"
    return None
