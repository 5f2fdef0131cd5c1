import hashlib

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse, StreamingHttpResponse
from django.urls import path

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="test")

urlpatterns = [
    path("upload", lambda request: HttpResponse(hashlib.sha256(request.FILES["file"].read()).hexdigest())),
    path("stream", lambda request: StreamingHttpResponse(iter([request.path, request.GET["q"]]))),
]
application = get_wsgi_application()
