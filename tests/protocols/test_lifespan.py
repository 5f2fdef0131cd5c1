import pytest

APPS = "tests.protocols.apps.lifespans"


def test_each_request_gets_a_shallow_copy_of_the_state(serve):
    server = serve(f"{APPS}:healthy", "--lifespan", "on")
    assert [server.json(), server.json()] == [{"shared": []}, {"shared": ["seen"]}]


def test_each_worker_starts_up_and_shuts_down_once(serve):
    server = serve(f"{APPS}:healthy", workers=2)
    server.wait_settled(2)
    assert server.stop() == 0
    assert [server.output.count(f"lifespan.{event}") for event in ("startup", "shutdown")] == [2, 2]


def test_off_sends_no_events(serve):
    server = serve(f"{APPS}:startup_fails", "--lifespan", "off")
    assert server.json() == {}
    assert server.stop() == 0
    assert "lifespan" not in server.output


def test_an_app_without_lifespan_is_served_without_complaint(serve):
    server = serve(f"{APPS}:unsupported")
    assert server.json() == {}
    assert server.stop() == 0
    assert "Traceback" not in server.log


def test_an_exception_in_start_up_means_unsupported_but_is_shown(serve):
    server = serve(f"{APPS}:startup_raises")
    assert server.request()[0] == 200
    assert server.wait_for_log("no database at lifespan.startup")


@pytest.mark.parametrize(
    ("app", "mode", "cause"),
    [
        ("unsupported", "on", "only HTTP is spoken here"),
        ("startup_raises", "on", "no database at lifespan.startup"),
        ("startup_fails", "auto", "no database at lifespan.startup"),
    ],
)
def test_a_failed_start_up_ends_the_server_with_its_cause(serve, app, mode, cause):
    server = serve(f"{APPS}:{app}", "--lifespan", mode, wait=False)
    assert server.wait() != 0
    assert cause in server.log
    assert "lifespan.shutdown" not in server.output


@pytest.mark.parametrize("app", ["shutdown_fails", "shutdown_raises"])
def test_a_failed_shutdown_is_logged_once_and_the_server_ends(serve, app):
    server = serve(f"{APPS}:{app}")
    server.stop()
    assert server.log.count("no database at lifespan.shutdown") == 1
