import os

import pytest

from supervisor.settings import StartupError
from supervisor.settings.files import default_config
from supervisor.settings.sources import Sources


@pytest.fixture
def read(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.delenv("WEB_CONCURRENCY", raising=False)

    def read(toml="", env_file="", variables=(), **arguments):
        for name, content in (("c.toml", toml), ("e.env", env_file)):
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        for name, value in dict(variables).items():
            monkeypatch.setenv(name, value)
        return Sources({"app": "a:b", "config": "c.toml", "env_file": "e.env"} | arguments).read()

    return read


def test_the_strongest_source_wins_and_is_named(read, folder):
    settings, origins, _ = read(
        "backlog = 1\nsurge = 1\nmax-headers = 1\nmax_requests = 1",
        "ASGI_SUPERVISOR_BACKLOG=2\nASGI_SUPERVISOR_SURGE=2\nASGI_SUPERVISOR_MAX_HEADERS=2\nWEB_CONCURRENCY=7",
        {"ASGI_SUPERVISOR_BACKLOG": "3", "ASGI_SUPERVISOR_SURGE": "3", "ASGI_SUPERVISOR_PORT": ""},
        backlog=4,
    )
    names = ("backlog", "surge", "max_headers", "max_requests", "workers", "port")
    assert [(getattr(settings, name), origins.get(name)) for name in names] == [
        (4, "argument"),
        (3, "ASGI_SUPERVISOR_SURGE"),
        (2, f"ASGI_SUPERVISOR_MAX_HEADERS in {folder}/e.env"),
        (1, f"{folder}/c.toml"),
        (7, "WEB_CONCURRENCY"),
        (8000, None),
    ]


def test_an_address_beats_a_weaker_one_in_the_other_spelling(read):
    assert [*map(str, read('bind = "unix:a"', port=1).settings.addresses)] == ["127.0.0.1:1"]
    assert [*map(str, read("port = 1", bind="unix:a").settings.addresses)] == ["unix:a"]
    assert [*map(str, read('host = "::1"', port=1).settings.addresses)] == ["[::1]:1"]


def test_a_variable_holds_several_values(read):
    variables = {
        "ASGI_SUPERVISOR_BIND": ":1, :2 unix:a",
        "ASGI_SUPERVISOR_OFFLOAD": "POST /a/*, auto",
        "ASGI_SUPERVISOR_HEADER": "Vary: a, b",
    }
    settings = read(variables=variables).settings
    assert settings.bind == ("0.0.0.0:1", "0.0.0.0:2", "unix:a")
    assert (settings.offload, settings.header) == (("POST /a/*", "auto"), ("Vary: a, b",))


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ({"toml": "wokers = 2"}, "unknown key 'wokers'; did you mean 'workers'"),
        ({"toml": "max-age = 30s"}, "not valid TOML.*line 1.*with quotes"),
        ({"toml": "port =\xa01"}, "no-break space"),
        ({"toml": "workers = 0"}, r"for workers in /.*c\.toml"),
        ({"toml": "max-age = 1\nmax_age = 2"}, "twice"),
        ({"toml": "[server]\nport = 1"}, "has a table 'server'"),
        ({"toml": "[tool.asgisupervisor]\nport = 1"}, r"no \[tool.asgi-supervisor\] table"),
        ({"toml": "[tool.asgi_supervisor]\n[tool.asgi-supervisor]"}, "more than one"),
        ({"toml": "port = " + "1" * 5000}, "not valid TOML"),
        ({"toml": 'app = "a:b\\u0000c"', "app": None}, "for app in"),
        ({"toml": 'bind = "unix:a\\u0000"'}, "without NUL"),
        ({"env_file": "asgi_supervisor_wokers=2"}, "did you mean 'ASGI_SUPERVISOR_WORKERS'"),
        ({"env_file": "asgi_supervisor_port=2\nASGI_SUPERVISOR_PORT=3"}, "two spellings"),
        ({"toml": "port = 1\n[tool.asgi-supervisor]"}, "move 'port'"),
        ({"toml": 'port = 1\nbind = ":2"'}, "give one or the other"),
        ({"toml": "port = 1".encode("utf-16")}, "save it as UTF-8"),
        ({"config": "absent.toml"}, "cannot read the config file .*absent.toml"),
        ({"variables": {"ASGI_SUPERVISOR_WORKER": "2"}}, "did you mean 'ASGI_SUPERVISOR_WORKERS'"),
        ({"variables": {"ASGI_SUPERVISOR_PRELOAD": "x"}}, "for ASGI_SUPERVISOR_PRELOAD"),
        ({"variables": {"WEB_CONCURRENCY": "many"}}, "for WEB_CONCURRENCY"),
        ({"env_file": "A=1\n\nB='open\n"}, "line 3 of the env file"),
        ({"env_file": "A=1\nB\n"}, "line 2 of the env file"),
        ({"env_file": "ASGI_SUPERVISOR_CHDIR=a"}, "comes too late"),
        ({"app": None}, "name the app"),
        ({"toml": "timeout = 120"}, "did you mean 'hang-timeout'"),
        ({"toml": "config = 'other.toml'"}, "cannot name another"),
        ({"variables": {"ASGI_SUPERVISOR_THREADS": "2"}}, "did you mean 'ASGI_SUPERVISOR_WSGI_THREADS'"),
        ({"uds": "a.sock"}, "did you mean 'bind'"),
        ({"wokers": 2}, "did you mean 'workers'"),
    ],
)
def test_a_mistake_is_named(read, sources, message):
    with pytest.raises(StartupError, match=message):
        read(**sources)


def test_a_pipe_is_refused_rather_than_waited_for(read, folder):
    os.mkfifo(folder / "pipe")
    with pytest.raises(StartupError, match="not a regular file"):
        read(config="pipe")


def test_files_saved_on_windows(read):
    found = read("\ufeffport = 1\r\n", '\ufeffA=é\r\nexport B = "x y" # note\r\n')
    assert (found.settings.port, found.variables) == (1, {"A": "é", "B": "x y"})


def test_env_file_expands_variables_except_in_single_quotes_and_yields_to_set_ones(read):
    found = read(env_file="SET=file\nA=${SET}/a\nB=${A}/${UNSET:-b}\nC='${A}'", variables={"SET": "real"})
    assert found.variables == {"A": "real/a", "B": "real/a/b", "C": "${A}"}


def test_letter_case_and_dashes_mean_nothing(read):
    found = read("[Tool.ASGI_Supervisor]\nMax_Age = 1", "asgi-supervisor-max_requests=2")
    assert (found.settings.max_age, found.settings.max_requests) == (1, 2)


def test_an_empty_variable_does_not_hide_the_env_files(read):
    empty = {"ASGI_SUPERVISOR_PORT": "", "WEB_CONCURRENCY": "", "asgi_supervisor_surge": ""}
    settings = read(
        env_file="ASGI_SUPERVISOR_PORT=1\nWEB_CONCURRENCY=3\nasgi_supervisor_surge=2", variables=empty
    ).settings
    assert (settings.port, settings.workers, settings.surge) == (1, 3, 2)


@pytest.mark.parametrize(
    ("text", "encoding", "outcome"),
    [
        ("[tool.asgi-supervisor]\nport = 5", "utf-8-sig", 5),
        ("[tool.asgi-supervisor]\r\nport = 5\r\n", "utf-8", 5),
        ('[ tool . "ASGI_supervisor" ]\nport = 5', "utf-8", 5),
        ("[tool]\nother.x = 1\nasgi-supervisor.port = 5", "utf-8", 5),
        ("tool = { asgi-supervisor = { port = 5 } }", "utf-8", 5),
        ("[tool.asgi-supervisor]\nport = 5", "utf-16", "not UTF-8"),
        ("[tool.asgi-supervisor]\nport = 5", "utf-16-be", "not valid TOML"),
        ("[tool.asgi-supervisor]\nport = 5 # é", "latin-1", "not UTF-8"),
        ("[asgi-supervisor]\nport = 5", "utf-8", r"no \[tool.asgi-supervisor\] table"),
        ("[tools.asgi-supervisor]\nport = 5", "utf-8", r"no \[tool.asgi-supervisor\] table"),
        ("[tool.asgi.supervisor]\nport = 5", "utf-8", r"no \[tool.asgi-supervisor\] table"),
        ("[project]\ntool.asgi-supervisor.port = 5", "utf-8", r"no \[tool.asgi-supervisor\] table"),
        ('[tool.poetry.dependencies]\nasgi-supervisor = "*"', "utf-8", None),
    ],
)
def test_our_table_in_pyproject_is_read_or_refused(read, folder, text, encoding, outcome):
    (folder / "pyproject.toml").write_bytes(text.encode(encoding))
    if isinstance(outcome, str):
        with pytest.raises(StartupError, match=outcome):
            read(config=default_config())
    else:
        assert (default_config() and read(config=default_config()).settings.port) == outcome


def test_the_default_file(read, folder):
    (folder / "pyproject.toml").write_text('[project]\ndependencies = ["asgi-supervisor"]\nbroken')
    assert default_config() is None
    (folder / "pyproject.toml").write_text("[project]\n[tool.asgi-supervisor]\nport = 5")
    assert read(config=default_config()).settings.port == 5
    (folder / "asgi-supervisor.toml").write_text("port = 6")
    assert read(config=default_config()).settings.port == 6
    (folder / "asgi_supervisor.toml").write_text("port = 7")
    with pytest.raises(StartupError, match="two config files"):
        default_config()
