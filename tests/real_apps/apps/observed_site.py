"""Instrumented at import, as both projects advise. Nothing is sent on a timer within a test's time."""

import os

import sentry_sdk
from fastapi import FastAPI
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from sentry_sdk.integrations.asgi import SentryAsgiMiddleware

COLLECTOR = os.environ["COLLECTOR"]

sentry_sdk.init(f"http://key@{COLLECTOR}/1", shutdown_timeout=3)
provider = TracerProvider()
exporter = OTLPSpanExporter(f"http://{COLLECTOR}/v1/traces")
provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=600_000))
trace.set_tracer_provider(provider)

api = FastAPI()
FastAPIInstrumentor.instrument_app(api, exclude_spans=["receive", "send"])
app = SentryAsgiMiddleware(api)


@api.post("/orders/{number}")
async def order(number: int):
    trace.get_current_span().set_attribute("order", number)
    sentry_sdk.set_tag(f"order-{number}", "seen")
    return os.getpid()


@api.post("/faults/{number}")
def fault(number: int):
    raise LookupError(f"fault {number}")
