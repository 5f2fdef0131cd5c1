"""A real nginx in front of a server, with upstream keep-alive and no retries."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.processes import HOST, free_port, is_listening, launched

CONFIGURATION = """
daemon off;
pid nginx.pid;
error_log stderr;
events {}
http {
    access_log off;
    # The built-in temporary folders need root.
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    uwsgi_temp_path temp;
    scgi_temp_path temp;
    upstream app {
        server %(host)s:%(upstream_port)d max_fails=0;
        keepalive 64;
    }
    server {
        listen %(host)s:%(port)d;
        location / {
            proxy_pass http://app;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_next_upstream off;
        }
    }
}
"""


@contextmanager
def proxying(upstream_port: int) -> Iterator[int]:
    """Yield the port that nginx listens on."""
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="benchmark-") as scratch:
        configuration = Path(scratch, "nginx.conf")
        configuration.write_text(CONFIGURATION % {"host": HOST, "port": port, "upstream_port": upstream_port})
        with launched(["nginx", "-p", scratch, "-c", str(configuration)], Path(scratch, "log")) as nginx:
            nginx.wait_until(lambda: is_listening(port), "nginx listened")
            yield port
