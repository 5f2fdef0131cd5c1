"""`check`: everything that can be known without binding a socket or running lifespan."""

import os
import signal
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from supervisor.cluster.redis_config import check_settings, without_secrets
from supervisor.ipc.blocking import BlockingChannel
from supervisor.ipc.messages import Failed, FromChild
from supervisor.master import capacity
from supervisor.master.child import describe_exit
from supervisor.master.configurator import Configurator
from supervisor.master.cores import worker_count
from supervisor.master.releases import Releases
from supervisor.server.process import host_import_path
from supervisor.settings import OPTIONS, Settings, StartupError, flag
from supervisor.settings.formats import UnixAddress, show
from supervisor.system.privileges import look_up

_HIDDEN = "(hidden)"


class Setting(NamedTuple):
    name: str
    value: str
    """As a person would type it, with secrets hidden."""
    origin: str
    """A variable's name, a file's path, "argument" or "default"."""


def check(app: str | None = None, **options: object) -> list[Setting]:
    """Check the settings, and import the app in a child process. Raises StartupError."""
    configurator = Configurator({"app": app, **options})
    settings, origins, _ = configuration = configurator.first
    check_settings(settings)
    look_up(settings)
    for name, path in _files_to_make(settings):
        if not os.path.isdir((configurator.folder / path).parent):
            raise StartupError(f"the folder of {flag(name)} {path} does not exist")
        if os.path.isdir(configurator.folder / path):
            raise StartupError(f"{flag(name)} {path} is a folder: name a file in it")
    if problem := capacity.why_too_many(worker_count(settings)[0], capacity.highest_limit()):
        raise StartupError(problem)
    _import_in_child(Releases(configurator.folder, configuration, host_import_path()))
    return [Setting(name, _shown(settings, name), origins.get(name, "default")) for name in OPTIONS]


def _files_to_make(settings: Settings) -> Iterator[tuple[str, str]]:
    for name in ("pid_file", "log_file", "access_log_file", "control"):
        if path := getattr(settings, name):
            yield name, path
    for name, address in [
        *(("bind", each) for each in settings.addresses),
        ("admin", settings.admin_address),
    ]:
        if isinstance(address, UnixAddress):
            yield name, address.path


def _shown(settings: Settings, name: str) -> str:
    value = getattr(settings, name)
    if name == "state" and value:
        public = without_secrets(value)
        return public if public == value else f"{public} (credentials and query hidden)"
    return _HIDDEN if OPTIONS[name].secret and value else show(OPTIONS[name].parse, value)


def _import_in_child(releases: Releases) -> None:
    load = releases.pin(1).load
    pid, ours = releases.spawn(1, "supervisor.assembly.check")
    with ours:
        ours.settimeout(load.settings.startup_timeout)
        channel = BlockingChannel(ours, FromChild)
        verdict, cause = None, "an unknown cause"
        try:
            channel.send(load)
            channel.receive()  # The first message is its greeting.
            verdict = channel.receive()
        except TimeoutError:
            verdict = Failed(f"the app did not import within {load.settings.startup_timeout:g} s")
        except EOFError, ConnectionError:
            pass
        finally:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                cause = describe_exit(os.waitpid(pid, 0)[1])
    if verdict is None:
        raise StartupError(f"importing the app ended its process with {cause}")
    if isinstance(verdict, Failed):
        raise StartupError(verdict.reason)
