import json
import re

import pytest

from tests.support.commands import error_of

CONFIG = {
    "version": 1,
    "formatters": {"plain": {"format": "MINE %(name)s %(message)s"}},
    "handlers": {"err": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"level": "INFO", "handlers": ["err"]},
}
INI = """
[loggers]
keys = root
[handlers]
keys = err
[formatters]
keys = plain
[logger_root]
level = INFO
handlers = err
[handler_err]
class = StreamHandler
formatter = plain
[formatter_plain]
format = MINE %(name)s %(message)s
"""
YAML = """
version: 1
formatters: {plain: {format: "MINE %(name)s %(message)s"}}
handlers: {err: {class: logging.StreamHandler, formatter: plain}}
root: {level: INFO, handlers: [err]}
"""


def test_the_apps_logging_is_its_own_and_uvicorns_loggers_work(project):
    project.write(
        "v1",
        on_import=f"""
        import logging.config
        assert not logging.root.handlers and logging.root.level == logging.WARNING
        logging.config.dictConfig({CONFIG})
        log = logging.getLogger
        """,
        startup="log('shop').info('own'); log('supervisor.cluster').info('revived'); "
        r"await asyncio.to_thread(log('uvicorn.error').info, 'thread \x1b[2J\nforged')",
    )
    server = project.serve()
    server.json()
    server.stop()
    assert re.findall("MINE.*", server.log) == ["MINE shop own"]
    assert re.search(r"INFO +\[worker 0 pid \d+\] revived\n", server.log)
    assert "] thread \\x1b[2J\n  forged\n" in server.log
    assert server.output.count("GET / ") == 1


def test_logging_that_is_set_up_in_lifespan_does_not_silence_the_server(project):
    project.write(
        "v1", on_import="import logging.config", startup=f"logging.config.dictConfig({CONFIG})", ready="1 / 0"
    )
    server = project.serve()
    connection = server.http()
    connection.request("GET", "/ready")
    assert connection.getresponse().status == 500
    server.wait_for_log("Exception in GET /ready")


def test_a_filter_on_uvicorns_access_logger_drops_and_masks(project):
    project.write(
        "v1",
        on_import="""
        import logging
        def mask(record):
            client, method, path, *rest = record.args
            record.args = (client, method, path.replace("hunter2", "* *"), *rest)
            return path != "/health"
        logging.getLogger("uvicorn.access").addFilter(mask)
        """,
    )
    server = project.serve()
    server.json("/health"), server.json("/in?key=hunter2")
    server.stop()
    assert re.findall(r'(\S+) "GET (\S+)', server.output) == [("127.0.0.1", "/in?key=*%20*")]


@pytest.mark.parametrize(
    ("name", "text", "flags"),
    [("log.json", json.dumps(CONFIG), []), ("log.ini", INI, ["--preload"]), ("log.yaml", YAML, [])],
    ids=["json", "ini", "yaml"],
)
def test_log_config_takes_the_apps_records_the_workers_and_the_access_lines(
    project, folder, name, text, flags
):
    (folder / name).write_text(text)
    project.write("v1", on_import="import logging; logging.getLogger('shop').info('imported')")
    server = project.serve("--log-config", name, *flags)
    server.request("/block?x")
    server.stop()
    assert "MINE shop imported" in server.log
    assert server.log.count("Exception in") == server.log.count("MINE supervisor Exception in") == 1
    assert re.search(r'MINE supervisor.access 127.0.0.1:\d+ - "GET /block\?x HTTP/1.1" 500', server.log)
    assert server.output == ""


def test_a_wrong_log_config_gets_one_line(project, folder):
    (folder / "log.json").write_text(json.dumps(CONFIG | {"handlers": {"err": {"class": "absent.Handler"}}}))
    line = error_of("run", "shop:app", "--port", 0, "-w", 2, "--log-config", "log.json", cwd=folder)
    assert "cannot use the log config" in line and "absent" in line


def test_log_level_hides_messages_but_not_access_lines(project):
    server = project.serve("--log-level", "warning")
    server.json()
    server.stop()
    assert (server.log, server.output.count("\n")) == ("", 1)
