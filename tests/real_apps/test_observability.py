import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from tests.real_apps.needs import need
from tests.support.server import wait_until

pytestmark = pytest.mark.outside


class Collector(ThreadingHTTPServer):
    """Takes OTLP traces and Sentry envelopes."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Receiver)
        self.spans = []
        self.errors = []
        self.answering = threading.Event()

    def orders(self):
        return sorted(
            each.value.int_value for span in self.spans for each in span.attributes if each.key == "order"
        )

    def faults(self):
        return sorted(error["exception"]["values"][-1]["value"] for error in self.errors)


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        if self.path == "/v1/traces":
            protocol = need("opentelemetry.proto.collector.trace.v1.trace_service_pb2")
            for resource in protocol.ExportTraceServiceRequest.FromString(body).resource_spans:
                self.server.spans += [span for scope in resource.scope_spans for span in scope.spans]
        else:
            self.server.answering.wait(60)
            self.server.errors += [item for item in map(json.loads, body.splitlines()) if "exception" in item]
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector():
    with Collector() as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.answering.set()
        server.shutdown()
        thread.join()


@pytest.mark.parametrize("flags", [[], ["--preload"]], ids=["import", "preload"])
def test_spans_and_errors_arrive_once_though_buffered_when_a_worker_retires(serve_real, collector, flags):
    need("sentry_sdk", "opentelemetry.sdk", "opentelemetry.instrumentation.fastapi")
    env = {"COLLECTOR": f"127.0.0.1:{collector.server_port}", "no_proxy": "*", "NO_PROXY": "*"}
    server = serve_real("observed_site:app", *flags, workers=2, env=env, complaints="(?i)kill")

    def work(numbers):
        for number in numbers:
            assert client.post(f"/orders/{number}").status_code == 200
            assert client.post(f"/faults/{number}").status_code == 500

    with httpx.Client(base_url=server.url, trust_env=False, timeout=20) as client:
        work(range(4))
        assert collector.spans == []
        server.command("reload")
        # Errors queue up behind the first until the old workers are on their way out.
        collector.answering.set()
        wait_until(lambda: collector.orders() == [0, 1, 2, 3])
        work(range(4, 8))
    assert server.stop() == 0

    assert collector.orders() == list(range(8))
    assert collector.faults() == [f"fault {number}" for number in range(8)]
    # Nothing of one request reaches the next on its connection, and forked workers repeat no ids.
    roots = [span for span in collector.spans if not span.parent_span_id]
    assert len({span.trace_id for span in roots}) == len(roots) == 16
    assert not [tag for error in collector.errors for tag in error.get("tags", ()) if "order" in tag]
