import pytest

from supervisor.settings import DEFAULTS, OPTIONS, StartupError, parse_settings
from supervisor.settings.formats import show
from supervisor.settings.reference import page
from tests.support.server import ROOT


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("max_age", "500ms", 0.5),
        ("max_age", "1.5 h", 5400),
        ("max_age", "10 minutes", 600),
        ("max_age", 30, 30),
        ("max_memory", "512M", 512 * 1024**2),
        ("max_memory", "2Gi", 2 * 1024**3),
        ("preload", "Yes", True),
        ("preload", "0", False),
        ("umask", "0o27", "027"),
        ("bind", [":80", "[::1]:0", "unix:///a", ":80"], ("0.0.0.0:80", "[::1]:0", "unix:/a")),
        ("user", 1000, "1000"),
        ("chdir", ROOT, str(ROOT)),
        ("log_level", "WARNING", "warning"),
        ("host", "[::1]", "[::1]"),
        ("host", "fe80::1%lo", "fe80::1%lo"),
        ("log_file", "-", ""),
        ("access_log_file", "/dev/stdout", ""),
        ("access_log_file", "/dev/stderr", "/dev/stderr"),
        (
            "offload",
            ["AUTO", "post:/u/{id:int}/*", "/:memory:/5%"],
            ("auto", "POST /u/{id:int}/*", "/:memory:/5%"),
        ),
    ],
)
def test_values_read_as_people_write_them(name, given, expected):
    assert getattr(parse_settings({"app": "a:b", name: given}), name) == expected


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("max_age", "-1"),
        ("max_age", "1,5s"),
        ("max_age", float("nan")),
        ("max_age", True),
        ("startup_timeout", 0),
        ("max_memory", "5X"),
        ("workers", 0),
        ("workers", 2.5),
        ("preload", "maybe"),
        ("umask", 27),
        ("umask", "089"),
        ("chdir", ["a"]),
        ("chdir", "a\0b"),
        ("bind", "::1:80"),
        ("host", "127.0.0.1:8000"),
        ("host", "[::1]:8000"),
        ("host", "http://localhost"),
        ("offload", "reports"),
    ],
)
def test_a_wrong_value_names_its_flag(name, given):
    with pytest.raises(StartupError, match=f"for --{name.replace('_', '-')}: expected"):
        parse_settings({"app": "a:b", name: given})


@pytest.mark.parametrize(
    ("given", "spelling"),
    [
        ("/u/<int:id>", "/u/{id}"),
        ("POST /u/<name>/<path:rest>", "POST /u/{name}/*"),
        ("/u/:id/report", "/u/{id}/report"),
        ("/u/{id:[0-9]{4}}", "/u/{id}"),
        ("/a?b=1", "/a"),
        ("/a%20b", "/a b"),
    ],
)
def test_a_route_that_could_never_match_is_respelt(given, spelling):
    with pytest.raises(StartupError) as caught:
        parse_settings({"app": "a:b", "offload": given})
    assert str(caught.value).endswith(f"try {spelling!r}")
    assert parse_settings({"app": "a:b", "offload": spelling}).offload == (spelling,)


def test_an_error_does_not_repeat_a_secret():
    with pytest.raises(StartupError) as caught:
        parse_settings({"app": "a:b", "ssl_keyfile_password": ["hunter2"]})
    assert "hunter2" not in str(caught.value)


def test_each_default_reads_back_as_it_is_shown():
    for name, option in OPTIONS.items():
        if name != "app" and (shown := show(option.parse, DEFAULTS[name])):
            assert option.parse(shown) == DEFAULTS[name], name


def test_the_reference_page_is_current():
    fix = "run: python -m supervisor.settings.reference > docs/settings.md"
    assert (ROOT / "docs/settings.md").read_text() == page(), fix
