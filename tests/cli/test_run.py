"""`run`, `check` and `completion`."""

import os
import re
import subprocess

import pytest

from supervisor.settings import OPTIONS, flag
from supervisor.settings.declaration import TOPICS
from tests.support.commands import error_of, supervisor
from tests.support.namespaces import need_programs
from tests.support.server import COMMAND


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["a:b", "--wokers", "2"], "--workers"),
        (["a:b", "--workers", "many"], "'many' for --workers: expected a whole number"),
        (["a:b", "--bind", "localhost:http"], "expected HOST:PORT"),
        (["a:b", "--bind", ":1", "--port", "2"], "give one or the other"),
        (["a:b", "--port", "0", "--app-dir", "absent"], "absent is not a folder"),
        (["main.py"], "try main:app"),
        ([], "name the app"),
    ],
)
def test_a_wrong_option_gets_one_line(folder, arguments, reason):
    assert reason in error_of("run", *arguments, cwd=folder)


def test_every_command_is_listed_and_a_wrong_one_gets_a_suggestion():
    assert {"run", "check", "status", "state"} <= set(
        re.findall(r"(?m)^  (\w+)  ", supervisor("--help").stdout)
    )
    assert "'reload'" in error_of("relaod")


def test_help_has_every_flag_under_its_topic():
    text = supervisor("run", "--help").stdout
    assert re.findall(r"(?m)^(\w.*):$", text) == ["Options", *TOPICS.values()]
    assert all(f"{flag(name)} " in text for name in OPTIONS if name != "app")


def test_check_gives_origins_hides_secrets_and_starts_nothing(project, folder):
    project.write("v1", on_import="print('noise'); note('import')")
    (folder / "pyproject.toml").write_text('[tool.asgi-supervisor]\napp = "shop:app"\nmax-memory = "512M"')
    variables = {"ASGI_SUPERVISOR_STATE": "redis://me:hunter2@localhost:1/0", "NOTES": str(folder / "notes")}
    result = supervisor("check", "-w", 3, "--ssl-keyfile-password", "hunter3", cwd=folder, env=variables)
    assert result.returncode == 0, result.stderr
    for row in (
        rf"max-memory +512M +{folder}/pyproject.toml",
        r"workers +3 +argument",
        r"backlog +2048 +default",
        r"state +redis://localhost:1/0 .* ASGI_SUPERVISOR_STATE",
    ):
        assert re.search(rf"(?m)^  {row}$", result.stdout), row
    assert not re.search("hunter|noise", result.stdout)
    assert (len(project.notes("import")), project.notes("startup")) == (1, [])


@pytest.mark.parametrize(
    ("code", "flags", "reason"),
    [
        ("raise ValueError('broken')", [], "ValueError: broken"),
        ("os._exit(7)", [], "exit code 7"),
        ("time.sleep(60)", ["--startup-timeout", "200ms"], "did not import within 0.2 s"),
        ("", ["--factory"], "--factory"),
        ("", ["--pid-file", "/no/such/pid"], "does not exist"),
        ("", ["--bind", "unix:/no/such/socket"], "folder of --bind"),
        ("", ["--log-file", "."], "is a folder"),
        ("", ["--state", "rediss://127.0.0.1:1?ssl_cert_reqs=yes"], "none, optional or required"),
        (
            "",
            ["--state", "rediss://127.0.0.1:1?ssl_ca_certs=absent.pem"],
            "ssl_ca_certs names does not exist",
        ),
        ("", ["--state", "redis://127.0.0.1:1?ssl_cert_reqs=none"], "may hold only"),
    ],
)
def test_check_fails_as_a_start_would(project, folder, code, flags, reason):
    project.write("v1", on_import=code)
    result = supervisor("check", "shop:app", *flags, cwd=folder)
    assert result.returncode == 1 and reason in result.stderr


def test_commands_use_the_control_socket_of_the_config_file(project, folder):
    server = project.serve()
    (folder / "live.toml").write_text(f'control = "{server.control}"')
    assert "is serving" in supervisor("status", "--config", "live.toml", cwd=folder).stdout
    assert "cannot read the config file" in error_of("status", "--config", "lost.toml", cwd=folder)
    (folder / "bad.toml").write_text(r'control = "a\u0000"')
    assert "for control in bad.toml" in error_of("status", "--config", "bad.toml", cwd=folder)
    (folder / "live.toml").rename(folder / "asgi-supervisor.toml")
    assert supervisor("stop", cwd=folder).stdout.endswith("Stopped\n")
    assert server.wait() == 0


def in_shell(shell, script):
    need_programs(shell)
    variables = os.environ | {"PATH": f"{os.path.dirname(COMMAND)}:{os.environ['PATH']}"}
    result = subprocess.run([shell, "-c", script], env=variables, capture_output=True, text=True, check=True)
    return [line.split("\t")[0] for line in result.stdout.splitlines()]


def test_bash_completes_commands_flags_and_values():
    script = """
    eval "$(supervisor completion bash)"
    try() {
        COMP_WORDS=(supervisor "$@"); COMP_CWORD=$#; COMPREPLY=()
        _supervisor_completion supervisor; echo "${COMPREPLY[@]}"
    }
    try che; try run a:b --max-req; try run --log-format j
    """
    assert in_shell("bash", script) == ["check", "--max-requests", "json"]


@pytest.mark.outside
def test_fish_completes_and_zsh_loads():
    script = "supervisor completion fish | source; complete -C 'supervisor run --log-level w'"
    assert in_shell("fish", script) == ["warning"]
    script = 'autoload compinit; compinit -uD; eval "$(supervisor completion zsh)"; echo $_comps[supervisor]'
    assert in_shell("zsh", script) == ["_supervisor_completion"]
