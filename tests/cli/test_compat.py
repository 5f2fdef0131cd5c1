import json
import os
import shlex
import subprocess

import click
import pytest

from supervisor.cli.compat import translate
from supervisor.cli.compat.table import BOTH, GUNICORN, UVICORN
from supervisor.cli.run import run
from tests.support.server import COMMAND, ROOT

RULES = {spelling: rule for rule in (*BOTH, *UVICORN, *GUNICORN) for spelling in rule.flags.split()}


@pytest.fixture(autouse=True)
def environment(monkeypatch, folder):
    monkeypatch.chdir(folder)
    theirs = ("UVICORN_", "GUNICORN_", "ASGI_SUPERVISOR_", "PORT")
    clean = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
    monkeypatch.setattr(os, "environ", clean)
    return clean


def translated(line):
    result = translate(shlex.split(line))[0]
    run.make_parser(click.Context(run)).parse_args(list(result))
    return " ".join(result)


def rows(rules):
    return "".join(
        f"| {', '.join(f'`{each}`' for each in rule.flags.split())} | {rule.meaning} |\n" for rule in rules
    )


@pytest.mark.parametrize("rules", [BOTH, UVICORN, GUNICORN], ids=["both", "uvicorn", "gunicorn"])
def test_the_docs_hold_the_table(rules):
    table = f"|---|---|\n{rows(rules)}\n"
    assert table in (ROOT / "docs/migrating.md").read_text() + "\n", (
        f"docs/migrating.md should hold:\n{table}"
    )


def test_every_flag_of_uvicorn_is_known_and_so_is_its_variable(environment, capsys):
    from uvicorn import main

    for option in main.params[1:]:
        assert RULES[option.opts[0]] in BOTH + UVICORN
        rule = RULES[option.opts[0]]
        assert bool(rule.takes_value or rule.optional_values) != option.is_flag, option.opts
        for off in option.secondary_opts:
            translated(off)
        if option.name not in ("version", "date_header", "reset_contextvars"):
            environment[name := f"UVICORN_{option.name.upper()}"] = "1"
            try:
                assert translate([])[0] or name in capsys.readouterr().err
            except click.UsageError as error:
                assert name in error.message
            del environment[name]


def test_every_flag_of_gunicorn_is_known():
    from gunicorn.config import KNOWN_SETTINGS

    for setting in KNOWN_SETTINGS:
        for spelling in setting.cli or ():
            assert RULES[spelling] in BOTH + GUNICORN
            is_switch = setting.action in ("store_true", "store_const") or setting.nargs == "?"
            assert RULES[spelling].takes_value != is_switch, spelling


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("main:app --host 0.0.0.0 --port=80", "--host=0.0.0.0 --port=80 main:app"),
        ("--uds /run/a.sock --port 80", "--bind=unix:/run/a.sock"),
        ("--fd 3", "--bind=fd://3"),
        (
            "-b localhost -b [::1] -btcp://a:1 -b :2",
            "--bind=localhost:8000 --bind=[::1]:8000 --bind=a:1 --bind=:2",
        ),
        ("-w4 -k uvicorn.workers.UvicornWorker site.wsgi", "--workers=4 site.wsgi:application"),
        ("-w=4 --worker-class=uvicorn_worker.UvicornWorker", "--workers=4"),
        ("-k sync", "--wsgi-threads=1"),
        ("--threads 4 -k sync", "--wsgi-threads=4"),
        ("-t 60", "--hang-timeout=60"),
        ("--timeout 0", "--hang-timeout=0 --startup-timeout=86400.000000"),
        ("--startup-timeout 5 --timeout 600", "--startup-timeout=5 --hang-timeout=600"),
        ("--ssl-cert-reqs 2 --cert-reqs=1", "--ssl-cert-reqs=required --ssl-cert-reqs=optional"),
        ("--log-level TRACE --no-access-log", "--log-level=debug --no-access-log"),
        ("--ws-per-message-deflate False a:b", "--no-ws-per-message-deflate a:b"),
        ("--ws-per-message-deflate a:b", "--ws-per-message-deflate a:b"),
        ("--proxy-protocol v2 --proxy-protocol=off", "--proxy-protocol --no-proxy-protocol"),
        (
            "--access-logfile - --error-logfile - --log-file=-",
            "--access-log --access-log-file=- --log-file=- --log-file=-",
        ),
        ("--access-logfile a --error-logfile b", "--access-log --access-log-file=a --log-file=b"),
        ("-u www -g web -p a.pid", "--user=www --group=web --pid-file=a.pid"),
        ("-m 007 -m 18 -m 0 --umask 0x12", "--umask=007 --umask=022 --umask=000 --umask=022"),
        ("--pythonpath a,b", "--import-path=b --import-path=a"),
        ("--forwarded-allow-ips 10.0.0.1,/run/a.sock", "--forwarded-allow-ips=10.0.0.1,unix"),
        ("--limit-request-field_size 100000", "--max-header-size=165536"),
        ("--http-protocols h2,h1", "--http2"),
        ("--loop uvloop --http h11 --ws auto --no-server-header", ""),
        ("-c site.toml", "--config=site.toml"),
        ("--ssl-keyfile-password -D -- a:b", "--ssl-keyfile-password=-D -- a:b"),
    ],
)
def test_their_spelling_becomes_ours(theirs, ours, capsys):
    assert translated(theirs) == ours
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("theirs", "advice"),
    [
        ("--worker-tmp-dir /dev/shm", "leave it out"),
        ("--keep-alive 0", "--timeout-keep-alive"),
        ("--limit-request-line 0", "--max-url-size"),
        ("--limit-request-field_size 8190", "--max-header-size"),
        ("--capture-output", "redirect"),
    ],
)
def test_a_flag_that_does_not_matter_gets_a_line(theirs, advice, capsys):
    assert translated(f"{theirs} a:b") == "a:b"
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith(f"Note: {theirs.split()[0]} is ignored: ")
    assert advice in line


def test_a_mask_with_two_readings_gets_a_line(capsys):
    assert translated("--umask 27") == "--umask=27"
    assert "read as octal" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("theirs", "message"),
    [
        ("-D", "-D is not supported: .*systemd"),
        ("-k gevent", "--wsgi-threads"),
        ("-c conf.py", "asgi-supervisor.toml"),
        ("--config=python:conf", "asgi-supervisor.toml"),
        ("--ws none", "in the app"),
        ("--loop asyncio", "uvloop"),
        ("--proxy-allow-from *", "--forwarded-allow-ips"),
        ("--http-protocols h3,h2", "only h1 and h2"),
        ("--timeout soon", "invalid value 'soon' for --timeout"),
        ("--fd x", "invalid value 'x' for --fd"),
        ("-m 0999", "invalid value '0999' for -m"),
        ("-e NAME", "NAME=VALUE"),
        ("--proxy-protocol=v3", "invalid value 'v3'"),
        ("--keep-alive", "--keep-alive needs a value"),
        ("--preload=no", "takes no value"),
        ("--wrokers 2", "No such option"),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused(theirs, message):
    with pytest.raises(click.UsageError, match=message):
        translated(theirs)


@pytest.mark.parametrize(
    ("variables", "typed", "expected"),
    [
        ({"UVICORN_HOST": "::", "UVICORN_PORT": "1"}, "--port 2", "--host=:: --port=2"),
        ({"UVICORN_HOST": "::"}, "-b a:1", "--bind=a:1"),
        ({"UVICORN_PORT": "1", "ASGI_SUPERVISOR_PORT": "2"}, "", ""),
        ({"UVICORN_UDS": "a", "UVICORN_PORT": "1"}, "", "--bind=unix:a"),
        ({"UVICORN_ACCESS_LOG": "false", "UVICORN_APP": "a:b"}, "", "--no-access-log a:b"),
        ({"UVICORN_HEADERS": "a:1 b:2", "UVICORN_VERSION": "0.58"}, "", "--header=a:1 --header=b:2"),
        (
            {"GUNICORN_CMD_ARGS": "--bind=a:1 -w 3 --chdir 'b c'"},
            "-b d:2",
            "--workers=3 --chdir=b c --bind=d:2",
        ),
        ({"GUNICORN_CMD_ARGS": "--threads 3"}, "-k sync", "--wsgi-threads=3"),
    ],
)
def test_their_variables_count_for_less_than_flags_and_ours(environment, variables, typed, expected):
    environment |= variables
    assert " ".join(translate(typed.split())[0]) == expected


@pytest.mark.parametrize("content", ["--daemon", "--unheard-of", "'open"])
def test_a_refusal_names_the_variable(environment, content):
    environment["GUNICORN_CMD_ARGS"] = content
    with pytest.raises(click.UsageError, match="GUNICORN_CMD_ARGS"):
        translate([])


def test_port_gets_a_line_unless_an_address_is_given(environment, capsys):
    environment["PORT"] = "5000"
    translate(["--port", "5000"])
    assert capsys.readouterr().err == ""
    assert translate([])[0] == []
    assert "--bind 0.0.0.0:$PORT" in capsys.readouterr().err


def test_gunicorns_config_file_is_not_passed_over_in_silence(folder):
    (folder / "gunicorn.conf.py").write_text("user = 'www'\n")
    result = subprocess.run(
        [COMMAND, "run", "a:b", "--port", "0"], capture_output=True, text=True, timeout=60
    )
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "gunicorn.conf.py would not be read" in result.stderr
    assert translate(["--help"])[0] == ["--help"]
    assert translated("-c /dev/null") == "--config=/dev/null"
    (folder / "asgi-supervisor.toml").touch()
    assert translate([])[0] == []


def test_a_gunicorn_command_line_serves(serve, folder):
    (folder / "site/shop").mkdir(parents=True)
    (folder / "site/lib").mkdir()
    (folder / "site/lib/greeting.py").write_text("import os\nTEXT = os.environ['GREETING']\n")
    (folder / "site/shop/wsgi.py").write_text(
        "import json, os, greeting\n"
        "def application(environ, start_response):\n"
        "    start_response('200 OK', [])\n"
        "    return [json.dumps([greeting.TEXT, os.getcwd()]).encode()]\n"
    )
    line = (
        f"-w2 -b tcp://127.0.0.1:0 -k gthread --threads 2 --chdir site --pythonpath lib -e GREETING=a=b -t 0 "
        f"--max-requests 1000 --max-requests-jitter 50 -p {folder}/pid --access-logfile - -c /dev/null"
    )
    server = serve("shop.wsgi", *line.split(), workers=None, bind=None, cwd=folder)
    assert json.loads(server.request()[1]) == ["a=b", str(folder / "site")]
    assert len(server.wait_settled(2)) == 2
    assert int((folder / "pid").read_text()) == server.pid
    assert "Note: --max-requests-jitter is ignored" in server.log


def test_a_uvicorn_command_line_serves(serve, folder):
    line = "--host 127.0.0.1 --loop uvloop --log-level trace --no-server-header --header X-Shop:1"
    (folder / "shop.py").write_text(
        "async def app(scope, receive, send):\n"
        "    await send({'type': 'http.response.start', 'status': 200})\n"
        "    await send({'type': 'http.response.body', 'body': scope['path'].encode()})\n"
    )
    variables = {"UVICORN_PORT": "0", "UVICORN_ROOT_PATH": "/api"}
    server = serve("shop:app", *line.split(), bind=None, cwd=folder, env=variables)
    assert server.request("/a") == (200, b"/api/a")
    assert "Note: taking --root-path, --port from UVICORN_ variables" in server.log


def test_check_takes_their_spelling_too(folder):
    (folder / "shop.py").write_text("def application(environ, start_response): ...\n")
    line = [COMMAND, "check", "--changed", "-t90", "shop"]
    result = subprocess.run(line, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    assert ["hang-timeout", "90s", "argument"] in map(str.split, result.stdout.splitlines())


def test_a_variable_that_is_off_stands_for_the_opposite_flag(environment, capsys):
    environment.update(UVICORN_SERVER_HEADER="False", UVICORN_DATE_HEADER="0")
    assert translated("a:b") == "a:b"
    notes = capsys.readouterr().err
    assert "UVICORN_DATE_HEADER is ignored" in notes and "SERVER_HEADER" not in notes


def test_reading_a_line_leaves_the_environment_alone(environment):
    environment["GUNICORN_CMD_ARGS"] = "--env FIRST=1 --env SECOND=1"
    before = dict(environment)
    assert translate(["--env", "SECOND=2", "a:b"]) == (["a:b"], {"FIRST": "1", "SECOND": "2"})
    assert environment == before
