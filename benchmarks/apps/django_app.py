"""A Django project with one coroutine view and no middleware."""

from django.conf import settings
from django.core.asgi import get_asgi_application
from django.http import JsonResponse
from django.urls import path

from benchmarks.apps.roster import lifespan


async def hello(request):
    return JsonResponse({"message": "Hello, world!"}, json_dumps_params={"separators": (",", ":")})


urlpatterns = [path("", hello)]
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"])
django = get_asgi_application()


async def app(scope, receive, send):
    if scope["type"] == "lifespan":  # Django has none of its own.
        await lifespan(receive, send)
    else:
        await django(scope, receive, send)
