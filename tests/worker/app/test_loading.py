import pytest

SHOP = """
import asyncio

title = "Shop"

def create_app(*arguments, **keywords):
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": repr((arguments, keywords)).encode()})
    return app

def migrate_and_create(*arguments, **keywords):
    asyncio.run(asyncio.sleep(0))
    return create_app(*arguments, **keywords)

def create_in_loop():
    return create_app(asyncio.get_running_loop().is_running())

def create_for(config): return app
def create_nothing(): pass
async def create_later(): return app

class Old:
    def __init__(self, scope):
        self.scope = scope

    async def __call__(self, receive, send):
        if self.scope["type"] == "lifespan":
            for phase in ("startup", "shutdown"):
                await receive()
                self.scope["state"]["phase"] = phase
                await send({"type": f"lifespan.{phase}.complete"})
        else:
            await create_app(self.scope["state"]["phase"])(self.scope, receive, send)

app = create_app()
"""


@pytest.fixture
def shop(folder, serve):
    (folder / "shop.py").write_text(SHOP)
    (folder / "broken.py").write_text("import shop\nimport absent_dependency\n")
    return lambda *arguments, **options: serve(*arguments, cwd=folder, **options)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["shopp:app"], "did you mean 'shop'?"),
        (["warehouse:app"], "run from the app's folder or give --app-dir"),
        (["shop:app", "--app-dir", "absent"], "absent"),
        (["shop:server"], "has no attribute 'server'; did you mean 'app'?"),
        (["shop:title"], "is of type str, which is not an ASGI or WSGI app"),
        (["shop:create_in_loop"], "add --factory"),
        (["shop:create_for"], "takes (config), but an ASGI app takes"),
        (["shop:app", "--factory"], "leave out --factory"),
        (["shop:create_later", "--factory"], "is async"),
        (["shop:create_nothing()", "--preload"], "returned None"),
        (["shop:create_for()"], "missing a required argument: 'config'"),
        (["shop:create_for(live)"], "not one call with literal arguments"),
        (["shop:create_app(1).other()"], "not one call with literal arguments"),
    ],
)
def test_a_mistake_gets_one_line(shop, arguments, expected):
    server = shop(*arguments, wait=False)
    assert server.wait() == 1
    assert server.log.splitlines()[-1].startswith("Error: ")
    assert expected in server.log.splitlines()[-1]
    assert "Traceback" not in server.log


def test_a_missing_dependency_gets_the_apps_own_traceback(shop):
    server = shop("broken:app", wait=False)
    assert server.wait() == 1
    assert 'broken.py", line 2' in server.log
    assert "No module named 'absent_dependency'" in server.log
    assert "loading.py" not in server.log


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["shop:migrate_and_create('a:b/c', [1], debug=False)"], (("a:b/c", [1]), {"debug": False})),
        (["shop:create_in_loop", "--factory"], ((True,), {})),
        (["shop:Old", "--lifespan", "on"], (("startup",), {})),
    ],
)
def test_the_app_is_made(shop, arguments, expected):
    assert shop(*arguments).request() == (200, repr(expected).encode())


def test_the_app_is_imported_from_the_app_dir(folder, shop, serve):
    assert serve("shop:app", "--app-dir", folder, cwd="/").request()[0] == 200


@pytest.mark.parametrize("name", ["app", "wrapped", "make()"])
def test_annotations_may_name_what_only_a_type_checker_imports(serve, folder, name):
    (folder / "typed.py").write_text(
        "async def app(scope: Scope, receive: Receive, send: Send) -> None:\n"
        "    if scope['type'] == 'http':\n"
        "        await send({'type': 'http.response.start', 'status': 204})\n"
        "        await send({'type': 'http.response.body'})\n"
        "class Middleware:\n"
        "    def __init__(self, app: App): self.app = app\n"
        "    async def __call__(self, scope: Scope, receive: Receive, send: Send):\n"
        "        await self.app(scope, receive, send)\n"
        "def make() -> App: return app\n"
        "wrapped = Middleware(app)\n"
    )
    assert serve(f"typed:{name}", cwd=folder, workers=1).request()[0] == 204
