import os

from django.conf import settings
from django.core.asgi import get_asgi_application

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["127.0.0.1"],
    SECRET_KEY="test",
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["DATABASE"]}},
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions"],
    MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware"],
    CHANNEL_LAYERS={"default": {"BACKEND": "channels.layers.InMemoryChannelLayer"}},
)
site = get_asgi_application()

from channels.auth import AuthMiddlewareStack  # noqa: E402
from channels.db import database_sync_to_async  # noqa: E402
from channels.generic.websocket import AsyncJsonWebsocketConsumer  # noqa: E402
from channels.routing import ProtocolTypeRouter, URLRouter  # noqa: E402
from channels.security.websocket import AllowedHostsOriginValidator  # noqa: E402
from django.core.management import call_command  # noqa: E402
from django.http import JsonResponse  # noqa: E402
from django.urls import path  # noqa: E402

call_command("migrate", "sessions", verbosity=0)


def sign_in(request, name):
    request.session["name"] = name
    return JsonResponse({})


class Chat(AsyncJsonWebsocketConsumer):
    groups = ("chat",)

    async def receive_json(self, content):
        name = await database_sync_to_async(self.scope["session"].get)("name")
        await self.channel_layer.group_send("chat", {"type": "said", "text": f"{name}: {content}"})

    async def said(self, event):
        await self.send_json({"text": event["text"], "pid": os.getpid()})

    async def disconnect(self, code):
        print(f"left with {code}", flush=True)


urlpatterns = [
    path("", lambda request: JsonResponse({"size": len(request.body), "pid": os.getpid(), "version": 1})),
    path("sign-in/<name>", sign_in),
]
sockets = AllowedHostsOriginValidator(AuthMiddlewareStack(URLRouter([path("chat", Chat.as_asgi())])))
application = ProtocolTypeRouter({"http": site, "websocket": sockets})
