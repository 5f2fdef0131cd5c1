"""Every flag of uvicorn and gunicorn. A test keeps docs/migrating.md in step."""

from supervisor.cli.compat import conversions as to
from supervisor.cli.compat.rules import Rule, ignored, needless, ours, refused, renamed

_JITTER = "recycling always has jitter, and takes one worker at a time"
_STRICT = "requests must follow RFC 9112; correct the client, or put a proxy in front that does"
_SYSLOG = "logs go to standard error or `--log-file`; let systemd or `logger` pass them to syslog"
_STATSD = "metrics are for Prometheus to scrape; give `--admin HOST:PORT`"
_DIRTY = "run heavy work in the offload pool, with `--offload` or `supervisor.offload`"
_LOOP = "workers always run uvloop; leave it out, unless the app patches the loop, as nest_asyncio does"
_PARSER = "the parser is always httptools; leave it out"

BOTH = [
    ours("-w --workers", "The default is one per core, not 1."),
    ours("--backlog"),
    ours("--reload", "A save takes the path of a real reload. Needs watchfiles."),
    ours("--root-path", "As in uvicorn, it is put in front of the path that arrives."),
    ours(
        "--forwarded-allow-ips",
        "The path of a socket stands for `unix`. With `*`, the rightmost public address wins.",
        to.trusted_peers,
    ),
    ours(
        "--log-level",
        "`trace` is `debug`.",
        to.respelt("log_level", {"trace": "debug", "warn": "warning"}),
    ),
    ours("--log-config", "It applies in workers, not in the master."),
    ignored("--ssl-version", "TLS 1.2 and 1.3 are spoken, and nothing older"),
    refused("-v --version", "run `supervisor --version`", takes_value=False),
]

_CERT_REQS = to.respelt("ssl_cert_reqs", {"0": "none", "1": "optional", "2": "required"})

UVICORN = [
    ours("--host"),
    ours("--port"),
    renamed("--uds", "bind", "As `unix:PATH`.", to.prefixed("unix:")),
    renamed("--fd", "bind", "As `fd://N`.", to.prefixed("fd://")),
    ours("--app-dir"),
    ours("--factory", "It is never guessed."),
    ours("--interface", "`auto` also knows WSGI."),
    ours("--lifespan"),
    ours("--env-file", "A reload reads it again, and a bad line is an error."),
    ignored(
        "--reload-dir --reload-include --reload-exclude --reload-delay",
        "`--reload` watches the env file and the Python files under `--app-dir`; after other changes run "
        "`supervisor reload`",
    ),
    refused("--loop", _LOOP, but=("auto", "uvloop")),
    refused("--http", _PARSER, but=("auto", "httptools", "h11", "zttp")),
    ours("--http2"),
    renamed("--h11-max-incomplete-event-size", "max_header_size"),
    ours("--header"),
    needless("--no-server-header", "no Server header is sent"),
    ignored("--server-header", "no Server header is sent; add one with `--header`", takes_value=False),
    needless("--date-header", "Date is always sent"),
    ignored("--no-date-header", "Date is sent unless the app sets its own", takes_value=False),
    needless("--reset-contextvars", "no request sees context variables that another has set"),
    refused(
        "--ws",
        "WebSockets are always on, with the websockets library; to turn them away, do so in the app",
        but=("auto", "websockets", "websockets-sansio", "wsproto"),
    ),
    ours("--ws-max-size"),
    ignored("--ws-max-queue", "reading pauses while the app is behind; `--ws-max-size` limits a message"),
    ours("--ws-ping-interval"),
    ours("--ws-ping-timeout", "0 is ignored.", to.limit("ws_ping_timeout")),
    ours("--ws-per-message-deflate", "It may be followed by `true` or `false`.")._replace(
        optional_values=("true", "false", "1", "0", "yes", "no", "on", "off")
    ),
    ours("--access-log"),
    ours("--use-colors"),
    ours("--proxy-headers"),
    ours("--limit-concurrency", "It counts requests in flight, and not idle connections."),
    renamed("--limit-max-requests", "max_requests", "The worker is replaced, and the server stays up."),
    ignored("--limit-max-requests-jitter", _JITTER),
    refused("--limit-connection-max-age", "connections have no age limit; set one in the proxy"),
    ours("--timeout-keep-alive", "The default is 75 s, not 5. 0 is ignored.", to.limit("timeout_keep_alive")),
    renamed("--timeout-graceful-shutdown", "graceful_timeout", "The default is 25 s, not endless."),
    renamed("--timeout-lame-duck", "drain_delay"),
    ignored(
        "--timeout-worker-healthcheck",
        "`--hang-timeout` limits a blocked event loop, and `--startup-timeout` a slow start",
    ),
    ours("--ssl-certfile", "A reload reads it again."),
    ours("--ssl-keyfile"),
    ours("--ssl-keyfile-password"),
    ours("--ssl-ca-certs"),
    ours("--ssl-cert-reqs", "0, 1 and 2 are `none`, `optional` and `required`.", _CERT_REQS),
    ours("--ssl-ciphers"),
]

GUNICORN = [
    ours("-c --config", "The file is TOML; one in Python is refused.", to.config),
    ours("-b --bind", "A host alone gets port 8000, and `[::]` takes IPv4 too.", to.bind),
    renamed("--reuse-port", "share_port"),
    Rule(
        "-k --worker-class",
        True,
        to.worker_class,
        "Not needed for uvicorn's workers, `asgi` and `gthread`. `sync` is `--wsgi-threads 1`. "
        "Others are refused.",
    ),
    renamed("--threads", "wsgi_threads", "The default is 10, not 1."),
    ignored("--worker-connections", "connections have no fixed limit; `--limit-concurrency` limits requests"),
    ours("--max-requests", "The replacement is ready before the worker leaves."),
    ignored("--max-requests-jitter", _JITTER),
    renamed(
        "-t --timeout",
        "hang_timeout",
        "0, or a time above `--startup-timeout`, raises that too. It does not limit a WSGI request.",
        to.hang_timeout,
    ),
    ours("--graceful-timeout", "For a stop only: after a reload `--retire-timeout` applies."),
    renamed(
        "--keep-alive",
        "timeout_keep_alive",
        "The default is 75 s, not 2. 0 is ignored.",
        to.limit("timeout_keep_alive"),
    ),
    renamed("--limit-request-line", "max_url_size", "0 is ignored.", to.limit("max_url_size")),
    renamed("--limit-request-fields", "max_headers", "0 is ignored.", to.limit("max_headers")),
    renamed(
        "--limit-request-field_size",
        "max_header_size",
        "That limits all headers together, so only a size above its default counts.",
        to.field_size,
    ),
    ignored(
        "--reload-engine --reload-extra-file",
        "`--reload` watches Python files with watchfiles; after other changes run `supervisor reload`",
    ),
    ignored("--spew", "`supervisor stacks` shows what each worker is running", takes_value=False),
    refused("--check-config --print-config", "run `supervisor check` in place of `run`", takes_value=False),
    ours("--preload", "A reload imports the new code. An import that a fork would corrupt is refused."),
    ignored("--no-sendfile", "only an ASGI app that uses `pathsend` gets sendfile", takes_value=False),
    ours("--chdir"),
    renamed("--pythonpath", "import_path", "Installed packages come first.", to.import_path),
    refused("-D --daemon", "the server stays in the foreground; run it under systemd", takes_value=False),
    Rule("-e --env", True, to.environment, "Sets the variable. `--env-file` keeps it off the command line."),
    renamed("-p --pid", "pid_file"),
    ignored("--worker-tmp-dir", "heartbeats are in shared memory, not in files; leave it out"),
    ours("-u --user", "The master changes user too, so that user must be able to read the TLS key."),
    ours("-g --group"),
    ours("--umask", "It covers a Unix socket. Always octal, where gunicorn reads `18` as decimal.", to.umask),
    renamed("-m", "umask", "Read as gunicorn reads it.", to.python_umask),
    refused(
        "--initgroups",
        "`--user` drops all groups but `--group`; to keep them, start as that user, as systemd's User= does",
        takes_value=False,
    ),
    ignored("-n --name", "process titles show the role, the slot and the app"),
    renamed("--access-logfile", "access_log_file", "`-` is standard output.", to.access_log_file),
    ignored(
        "--access-logformat", "access lines have a fixed form; for named fields give `--log-format json`"
    ),
    ours("--error-logfile --log-file", "`-` is standard error."),
    ignored(
        "--capture-output",
        "what the app prints stays on standard output and error; redirect those to keep it",
        takes_value=False,
    ),
    needless("-R --enable-stdio-inheritance", "workers inherit standard output and error"),
    refused("--logger-class", "use `--log-config` or `--log-format json`", but=("gunicorn.glogging.Logger",)),
    renamed("--log-config-json", "log_config"),
    refused("--log-syslog", _SYSLOG, takes_value=False),
    ignored("--log-syslog-to --log-syslog-prefix --log-syslog-facility", _SYSLOG),
    needless("--disable-redirect-access-to-syslog", "nothing goes to syslog"),
    refused("--statsd-host", _STATSD),
    ignored("--statsd-prefix --dogstatsd-tags", _STATSD),
    needless("--enable-backlog-metric", "the metrics of `--admin` include the accept queue"),
    refused("--paste --paster --paste-global", "call paste.deploy.loadapp in a module, and serve the result"),
    ours("--proxy-protocol", "`v1`, `v2` and `auto` each accept both versions.", to.proxy_protocol)._replace(
        optional_values=to.PROXY_MODES
    ),
    refused(
        "--proxy-allow-from",
        "one list names the peers trusted for PROXY and for X-Forwarded-For; give `--forwarded-allow-ips`, "
        "with `--no-proxy-headers` if the proxy passes on its clients' headers",
    ),
    refused("--protocol", "only HTTP is spoken; in nginx change uwsgi_pass to proxy_pass", but=("http",)),
    ignored("--uwsgi-allow-from", "only HTTP is spoken; leave it out"),
    renamed("--certfile", "ssl_certfile"),
    renamed("--keyfile", "ssl_keyfile"),
    renamed("--ca-certs", "ssl_ca_certs"),
    renamed("--cert-reqs", "ssl_cert_reqs", "", _CERT_REQS),
    renamed("--ciphers", "ssl_ciphers"),
    needless("--suppress-ragged-eofs --do-handshake-on-connect", "TLS always works that way"),
    Rule("--http-protocols", True, to.http_protocols, "`h2` is `--http2`. `h3` is refused."),
    Rule(
        "--http2-cleartext",
        True,
        to.http2_cleartext,
        "Ignored: `--http2` accepts prior knowledge from any peer. `upgrade` is refused.",
    ),
    renamed("--http2-max-concurrent-streams", "http2_max_streams"),
    ignored("--http2-max-header-list-size", "`--max-header-size` applies to HTTP/2 too"),
    ignored("--http2-initial-window-size --http2-max-frame-size", "these sizes are fixed; leave it out"),
    refused(
        "--permit-obsolete-folding --strip-header-spaces --permit-unconventional-http-method "
        "--permit-unconventional-http-version --casefold-http-method",
        _STRICT,
        takes_value=False,
    ),
    refused("--forwarder-headers", "no header sets SCRIPT_NAME or PATH_INFO; give `--root-path`"),
    refused(
        "--header-map",
        "a WSGI app never sees a header with an underscore in its name; send it with dashes",
        but=("drop",),
    ),
    refused("--asgi-loop", _LOOP, but=("auto", "uvloop")),
    renamed("--asgi-lifespan", "lifespan"),
    ignored(
        "--asgi-disconnect-grace-period", "a handler is told when its client leaves, and is not cancelled"
    ),
    renamed("--websocket-max-message-size", "ws_max_size", "0 is ignored.", to.limit("ws_max_size")),
    ignored("--http-parser", _PARSER),
    refused("--dirty-app", _DIRTY),
    ignored("--dirty-workers --dirty-timeout --dirty-threads --dirty-graceful-timeout", _DIRTY),
    renamed("--control-socket", "control", "It answers `supervisor status` and its kin, not gunicornc."),
    ignored("--control-socket-mode", "only its owner and root can use the control socket"),
    ignored(
        "--no-control-socket",
        "there is always one, private to its owner; `--control` says where",
        takes_value=False,
    ),
]
