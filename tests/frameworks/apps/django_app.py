import asyncio
import hashlib
from pathlib import Path

from channels.generic.websocket import AsyncWebsocketConsumer
from channels.routing import ProtocolTypeRouter, URLRouter
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.http import HttpResponse, JsonResponse, StreamingHttpResponse
from django.urls import path

from tests.frameworks.apps import common

settings.configure(
    ALLOWED_HOSTS=["*"],
    DATA_UPLOAD_MAX_MEMORY_SIZE=None,
    MIDDLEWARE=["django.middleware.common.CommonMiddleware", f"{__name__}.stamp"],
    ROOT_URLCONF=__name__,
    SECRET_KEY="only for tests",
)
jobs = set()


def stamp(get_response):
    def stamped(request):
        response = get_response(request)
        response["x-middleware"] = "yes"
        return response

    return stamped


def hello(request, name):
    return JsonResponse(["hello", name, request.GET["q"]], safe=False)


async def release(request):
    common.release()
    return HttpResponse()


async def job(request):
    jobs.add(asyncio.create_task(common.start_job()()))
    return HttpResponse()


def upload(request):
    content = request.FILES["file"].read() if request.content_type == "multipart/form-data" else request.body
    return HttpResponse(hashlib.sha256(content).hexdigest())


class Socket(AsyncWebsocketConsumer):
    async def receive(self, text_data):
        await (self.close(4000) if text_data == "bye" else self.send(text_data))


urlpatterns = [
    path("hello/<name>", hello),
    path("events", lambda _: JsonResponse(common.events, safe=False)),
    path("release", release),
    path("stream", lambda _: StreamingHttpResponse(common.two_parts())),
    path("silent", lambda _: StreamingHttpResponse(common.silent_after_one_part())),
    path("job", job),
    path("file", lambda _: HttpResponse(Path(common.__file__).read_bytes())),
    path("upload", upload),
]
app = ProtocolTypeRouter(
    {"http": get_asgi_application(), "websocket": URLRouter([path("socket", Socket.as_asgi())])}
)
