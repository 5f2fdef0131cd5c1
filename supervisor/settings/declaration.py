"""Every option, declared once. Flags, variables, keywords and the reference page derive from here."""

from typing import Annotated, NamedTuple

import msgspec

from supervisor.settings import formats
from supervisor.settings.formats import OneOf, duration, integer, size, switch, text, timeout

MAX_WORKERS = 512
VARIABLE_PREFIX = "ASGI_SUPERVISOR_"


class Option(NamedTuple):
    parse: formats.Parser
    placeholder: str
    help: str
    separator: str | None = None
    """Makes it repeatable. The pattern that splits a variable into several values."""
    short: str | None = None
    restart: bool = False
    """A reload cannot change it."""
    secret: bool = False


class Topic(NamedTuple):
    """Heads the option that it annotates, and those that follow, in --help and the reference page."""

    title: str


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    app: Annotated[
        str,
        Option(formats.import_string, "MODULE:APP", "The ASGI app to serve.", restart=True),
        Topic("The app"),
    ]

    config: Annotated[
        str | None,
        Option(
            text,
            "PATH",
            "Read settings from this TOML file. Default: asgi-supervisor.toml, or else pyproject.toml.",
            restart=True,
        ),
    ] = None
    factory: Annotated[bool, Option(switch, "", "Call APP in each worker to get the app.")] = False
    interface: Annotated[
        str, Option(OneOf("auto", "asgi3", "asgi2", "wsgi"), "KIND", "auto, asgi3, asgi2 or wsgi.")
    ] = "auto"
    wsgi_threads: Annotated[int, Option(integer(1, 4096), "N", "Threads per worker for a WSGI app.")] = 10
    chdir: Annotated[
        str, Option(text, "DIR", "Run the app in this folder. Symlinks are resolved once per release.")
    ] = "."
    app_dir: Annotated[
        str, Option(text, "DIR", "Import the app from this folder. Symlinks are resolved once per release.")
    ] = "."
    import_path: Annotated[
        tuple[str, ...],
        Option(text, "DIR", "Also import from this folder, after the installed packages.", separator=":"),
    ] = ()
    env_file: Annotated[
        str | None,
        Option(text, "PATH", "Read variables from this file, once per release. Those already set win."),
    ] = None
    root_path: Annotated[
        str,
        Option(formats.path_prefix, "PATH", "The prefix that a proxy strips before it passes a request on."),
    ] = ""
    lifespan: Annotated[
        str,
        Option(OneOf("auto", "on", "off"), "auto|on|off", "With auto, an app may lack lifespan support."),
    ] = "auto"
    preload: Annotated[
        bool, Option(switch, "", "Import the app once per release and fork the workers from that copy.")
    ] = False
    reload: Annotated[
        bool, Option(switch, "", "For development: reload when a Python file changes.", restart=True)
    ] = False

    bind: Annotated[
        tuple[str, ...],
        Option(
            formats.address_text,
            "ADDRESS",
            "Listen on HOST:PORT, [IPV6]:PORT, unix:PATH or fd://N, in place of --host and --port.",
            separator=r"[,\s]+",
            short="-b",
            restart=True,
        ),
        Topic("Sockets"),
    ] = ()
    host: Annotated[str, Option(formats.host, "HOST", "The host to listen on.", restart=True)] = "127.0.0.1"
    port: Annotated[
        int, Option(integer(0, 65535), "PORT", "The port to listen on; 0 picks a free one.", restart=True)
    ] = 8000
    backlog: Annotated[
        int, Option(integer(1), "N", "How many connections may wait to be accepted.", restart=True)
    ] = 2048
    share_port: Annotated[
        bool, Option(switch, "", "Join a port that another instance listens on.", restart=True)
    ] = False
    control: Annotated[
        str | None,
        Option(text, "PATH", "The control socket. Default: in a new private folder.", restart=True),
    ] = None

    workers: Annotated[
        int | None,
        Option(
            integer(1, MAX_WORKERS),
            "N",
            "How many workers. Default: WEB_CONCURRENCY, or else one per usable core.",
            short="-w",
        ),
        Topic("Workers"),
    ] = None
    startup_timeout: Annotated[
        float, Option(timeout, "TIME", "How long a process may take to import the app and get ready.")
    ] = 120.0
    hang_timeout: Annotated[
        float,
        Option(duration, "TIME", "Replace a worker whose event loop is blocked this long; 0 never does."),
    ] = 30.0
    max_requests: Annotated[
        int, Option(integer(0), "N", "Recycle a worker after this many requests; 0 never does.")
    ] = 0
    max_age: Annotated[float, Option(duration, "TIME", "Recycle a worker at this age; 0 never does.")] = 0.0
    max_memory: Annotated[
        int | None,
        Option(size, "SIZE", "Recycle a worker whose private memory passes this size."),
    ] = None

    surge: Annotated[
        int | None,
        Option(integer(1), "N", "Run at most this many extra workers, retiring ones included. Default: any."),
        Topic("Reloading and stopping"),
    ] = None
    ready_path: Annotated[
        str | None,
        Option(
            formats.url_path, "PATH", "A new worker takes traffic only after a GET of this path gives 2xx."
        ),
    ] = None
    ready_host: Annotated[str, Option(formats.host_header, "HOST", "The Host header of that request.")] = (
        "localhost"
    )
    retire_timeout: Annotated[
        float,
        Option(duration, "TIME", "How long work in progress may go on after a reload, recycle or scale."),
    ] = 600.0
    graceful_timeout: Annotated[
        float, Option(duration, "TIME", "How long work in progress may go on after a stop.")
    ] = 25.0
    shutdown_timeout: Annotated[
        float, Option(timeout, "TIME", "Kill a worker this long after its time for work in progress is up.")
    ] = 4.0
    drain_delay: Annotated[
        float, Option(duration, "TIME", "Keep serving this long after a stop request, while readiness fails.")
    ] = 0.0

    timeout_keep_alive: Annotated[
        float,
        Option(timeout, "TIME", "Close a connection that is idle this long between requests."),
        Topic("HTTP"),
    ] = 75.0
    header_timeout: Annotated[
        float, Option(timeout, "TIME", "Answer 408 if the request line and headers take this long to arrive.")
    ] = 30.0
    body_timeout: Annotated[
        float, Option(timeout, "TIME", "Answer 408 if the app waits this long for more of a request body.")
    ] = 60.0
    send_timeout: Annotated[
        float, Option(timeout, "TIME", "Drop a client that reads nothing for this long while output waits.")
    ] = 60.0
    max_url_size: Annotated[int, Option(size, "SIZE", "Answer 414 to a longer request target.")] = 16 * 1024
    max_header_size: Annotated[
        int, Option(size, "SIZE", "Answer 431 if the request line and headers together are larger.")
    ] = 64 * 1024
    max_headers: Annotated[int, Option(integer(1), "N", "Answer 431 to a request with more headers.")] = 200

    header: Annotated[
        tuple[str, ...],
        Option(
            formats.header, "NAME:VALUE", "Add this header to each response that lacks it.", separator="\n"
        ),
    ] = ()

    ssl_certfile: Annotated[
        str | None,
        Option(text, "PATH", "Speak TLS, with this certificate chain, read once per release."),
        Topic("TLS"),
    ] = None
    ssl_keyfile: Annotated[
        str | None, Option(text, "PATH", "The private key, if it has a file of its own.")
    ] = None
    ssl_keyfile_password: Annotated[
        str | None, Option(text, "PASSWORD", "The private key's password.", secret=True)
    ] = None
    ssl_ca_certs: Annotated[str | None, Option(text, "PATH", "The authorities for client certificates.")] = (
        None
    )
    ssl_cert_reqs: Annotated[
        str,
        Option(
            OneOf("none", "optional", "required"), "MODE", "Client certificates: none, optional or required."
        ),
    ] = "none"
    ssl_ciphers: Annotated[
        str | None,
        Option(text, "LIST", "OpenSSL's cipher list for TLS 1.2. Default: forward-secret AEAD only."),
    ] = None
    ssl_handshake_timeout: Annotated[
        float, Option(timeout, "TIME", "Close a connection whose TLS handshake takes this long.")
    ] = 10.0

    http2: Annotated[
        bool,
        Option(switch, "", "Speak HTTP/2 too, by ALPN and by prior knowledge. Needs the http2 extra."),
        Topic("HTTP/2"),
    ] = False
    http2_max_streams: Annotated[int, Option(integer(1), "N", "Concurrent streams per connection.")] = 128

    proxy_headers: Annotated[
        bool,
        Option(switch, "", "Believe X-Forwarded-For and X-Forwarded-Proto from trusted peers."),
        Topic("Behind a proxy"),
    ] = True
    forwarded_allow_ips: Annotated[
        str, Option(formats.networks, "LIST", "The trusted peers: addresses, networks, unix, or * for any.")
    ] = "127.0.0.0/8,::1,unix"
    proxy_protocol: Annotated[
        bool, Option(switch, "", "Require a PROXY header, v1 or v2, from a trusted peer on each connection.")
    ] = False

    ws_max_size: Annotated[
        int,
        Option(size, "SIZE", "Close with 1009 on a larger message, measured after decompression."),
        Topic("WebSocket"),
    ] = 16 * 1024 * 1024
    ws_ping_interval: Annotated[
        float, Option(duration, "TIME", "Ping a WebSocket that is silent this long; 0 never does.")
    ] = 20.0
    ws_ping_timeout: Annotated[
        float, Option(timeout, "TIME", "Close a WebSocket that stays silent this long after a ping.")
    ] = 20.0
    ws_per_message_deflate: Annotated[bool, Option(switch, "", "Compress messages if the client offers.")] = (
        True
    )
    ws_close_spread: Annotated[
        float,
        Option(duration, "TIME", "A retiring worker spreads its WebSocket closes over up to this time."),
    ] = 10.0

    stall_threshold: Annotated[
        float,
        Option(duration, "TIME", "Report an event loop that is blocked this long; 0 never does."),
        Topic("Slow handlers and overload"),
    ] = 0.1
    offload: Annotated[
        tuple[str, ...],
        Option(
            formats.offload_rule,
            "ROUTE",
            "Run requests that match, as in 'POST /reports/*', in the offload pool; auto learns which block.",
            separator=r"[,\n]",
        ),
    ] = ()
    offload_processes: Annotated[
        int | None,
        Option(integer(1, MAX_WORKERS), "N", "The most processes in the pool. Default: as many as workers."),
    ] = None
    offload_queue: Annotated[int, Option(integer(1, 500), "N", "How many jobs may wait for the pool.")] = 256
    offload_timeout: Annotated[
        float,
        Option(
            duration, "TIME", "Kill a pool process whose job runs this long without a pause; 0 never does."
        ),
    ] = 300.0
    limit_concurrency: Annotated[
        int,
        Option(integer(0), "N", "Answer 503 while a worker has this many requests in flight; 0 never does."),
    ] = 0

    state: Annotated[
        str | None,
        Option(
            text, "URL", "Keep shared state in Redis or Valkey, not in the master.", restart=True, secret=True
        ),
        Topic("Shared state"),
    ] = None
    state_namespace: Annotated[
        str | None,
        Option(text, "NAME", "The prefix of this app's keys in Redis. Default: MODULE:APP.", restart=True),
    ] = None
    state_lease: Annotated[
        float,
        Option(
            timeout,
            "TIME",
            "In Redis, a lock outlives a holder that falls silent by this long.",
            restart=True,
        ),
    ] = 10.0
    state_memory: Annotated[
        int, Option(size, "SIZE", "The master's memory for shared state.", restart=True)
    ] = 256 * 1024**2
    rate_limit_memory: Annotated[
        int,
        Option(size, "SIZE", "The master's memory for rate limits, apart from --state-memory.", restart=True),
    ] = 64 * 1024**2

    admin: Annotated[
        str | None,
        Option(formats.address_text, "ADDRESS", "Serve /healthz, /readyz and /metrics here.", restart=True),
        Topic("Health and metrics"),
    ] = None

    user: Annotated[
        str | None,
        Option(
            text, "USER", "Become this user, by name or number, once the sockets are bound.", restart=True
        ),
        Topic("The process"),
    ] = None
    group: Annotated[
        str | None,
        Option(
            text, "GROUP", "Become this group, and leave all others. Default: that of --user.", restart=True
        ),
    ] = None
    umask: Annotated[
        str | None,
        Option(formats.umask, "MASK", "The mask for new files, in octal, such as 027.", restart=True),
    ] = None
    pid_file: Annotated[
        str | None, Option(text, "PATH", "Keep the master's pid in this file while it runs.", restart=True)
    ] = None

    access_log: Annotated[
        bool, Option(switch, "", "Write a line per request to standard output."), Topic("Logs")
    ] = True
    log_level: Annotated[
        str,
        Option(
            OneOf("debug", "info", "warning", "error", "critical"),
            "LEVEL",
            "The least severe of the server's own messages to write to standard error.",
        ),
    ] = "info"
    log_format: Annotated[
        str,
        Option(
            OneOf("text", "json"), "text|json", "The form of log lines, access lines included.", restart=True
        ),
    ] = "text"
    use_colors: Annotated[
        bool | None,
        Option(switch, "", "Colour text logs. Default: on a terminal, unless NO_COLOR is set.", restart=True),
    ] = None
    log_file: Annotated[
        str | None,
        Option(
            formats.log_file("/dev/stderr"),
            "PATH",
            "Append the server's messages here. USR1 reopens it.",
            restart=True,
        ),
    ] = None
    access_log_file: Annotated[
        str | None,
        Option(
            formats.log_file("/dev/stdout"),
            "PATH",
            "Append the access lines here. USR1 reopens it.",
            restart=True,
        ),
    ] = None
    log_config: Annotated[
        str | None,
        Option(text, "PATH", "Set up Python's logging in workers from a JSON, TOML, YAML or INI file."),
    ] = None

    @property
    def addresses(self) -> list[formats.Address]:
        return [formats.address(each) for each in self.bind] or [
            formats.TcpAddress(self.host.strip("[]"), self.port)
        ]

    @property
    def admin_address(self) -> formats.Address | None:
        return formats.address(self.admin) if self.admin else None


OPTIONS: dict[str, Option] = {name: hint.__metadata__[0] for name, hint in Settings.__annotations__.items()}
TOPICS: dict[str, str] = {
    name: topic.title for name, hint in Settings.__annotations__.items() for topic in hint.__metadata__[1:]
}
"""By the name of each topic's first option."""
DEFAULTS: dict[str, object] = {field.name: field.default for field in msgspec.structs.fields(Settings)}


def by_topic() -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in OPTIONS:
        if name in TOPICS:
            names = groups[TOPICS[name]] = []
        names.append(name)
    return groups


def flag(name: str) -> str:
    return "the app" if name == "app" else "--" + name.replace("_", "-")


def variable(name: str) -> str:
    return VARIABLE_PREFIX + name.upper()
