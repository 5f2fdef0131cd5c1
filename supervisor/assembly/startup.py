"""Makes a process the master: takes its sockets, files and user, in that order, then runs its loop."""

import errno
import os
import signal
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from supervisor.cluster.redis_config import check_settings
from supervisor.master import capacity
from supervisor.master.configurator import Configurator
from supervisor.master.control_socket import ControlSocket
from supervisor.master.cores import worker_count
from supervisor.master.groups import Groups
from supervisor.master.listeners import Listeners, inherited_descriptors
from supervisor.master.releases import Releases
from supervisor.master.resources import Resources
from supervisor.master.systemd import ServiceManager
from supervisor.observe.logs.in_master import Logs
from supervisor.observe.logs.lines import LoggedError
from supervisor.settings import Settings, StartupError
from supervisor.settings.formats import InheritedAddress
from supervisor.system import kernel
from supervisor.system.descriptors import EXHAUSTED
from supervisor.system.log import logger
from supervisor.system.privileges import assume_identity
from supervisor.system.signals import MASTER_SIGNALS

if TYPE_CHECKING:
    from supervisor.master.half import MasterHalf
    from supervisor.master.main import Master


class HostProgram(NamedTuple):
    """What a program that embeds the server gives to the master that it has started."""

    service_pid: int | None
    import_path: list[bytes]
    fork_template: Callable[[int, dict[str, str]], int] | None
    attach: Callable[[Master], MasterHalf]


def run_master(arguments: Mapping[str, object], host: HostProgram | None = None) -> None:
    """Make this process the master, until it is stopped. Raises StartupError if it never becomes ready."""
    try:
        _run_master(arguments, host)
    except OSError as error:
        if error.errno not in (*EXHAUSTED, errno.EFBIG):
            raise
        raise StartupError(f"cannot start within this system's limits: {error}") from None


def _run_master(arguments: Mapping[str, object], host: HostProgram | None) -> None:
    capacity.raise_limit()
    _fill_closed_streams()
    configurator = Configurator(arguments)
    check_settings(settings := configurator.first.settings)
    if problem := capacity.why_too_many(worker_count(settings)[0]):
        raise StartupError(problem)
    inherited_descriptors(settings)
    if settings.admin_address in settings.addresses and not str(settings.admin_address).endswith(":0"):
        raise StartupError(f"--admin needs an address of its own, and {settings.admin} is the app's")
    systemd = ServiceManager(host.service_pid if host else os.getpid())
    signal.pthread_sigmask(signal.SIG_BLOCK, MASTER_SIGNALS)
    kernel.adopt_orphans()
    kernel.keep_thread_pools_working()
    # If the parent left SIGCHLD ignored, the exits of children would go unseen.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    activated = [each for each in systemd.descriptors if InheritedAddress(each) != settings.admin_address]
    with ExitStack() as cleanup:
        listeners = cleanup.enter_context(closing(Listeners(settings, activated)))
        control = cleanup.enter_context(closing(ControlSocket(settings.control)))
        admin = cleanup.enter_context(closing(_admin_listeners(settings))) if settings.admin else None
        if settings.pid_file:
            from supervisor.master.pid_file import PidFile

            cleanup.enter_context(closing(PidFile(configurator.folder / settings.pid_file)))
        if settings.user or settings.group:
            _master_assembly()  # That user may be unable to read the code.
        # Whatever needs root comes before this line. Log files come after it, or they could not reopen.
        assume_identity(settings, os.environ)
        logs = cleanup.enter_context(closing(Logs(settings, configurator.folder)))
        releases = Releases(
            configurator.folder,
            configurator.first,
            host.import_path if host else [],
            host.fork_template if host else None,
        )
        # The rest of the master takes a third as long to import as a template, so the two run side by side.
        releases.start_first_template()
        groups = cleanup.enter_context(closing(Groups()))
        master = _master_assembly()(
            Resources(configurator, releases, groups, listeners, control, systemd), logs, admin
        )
        master.halves += [host.attach(master)] if host else []
        failure = master.loop.run_until_complete(master.run(cleanup))
        if failure and (settings.log_file or settings.log_format == "json"):
            logger.critical("Cannot start: %s", failure)
            if not settings.log_file:
                raise LoggedError(failure)
    if failure:
        raise StartupError(failure)


def _master_assembly() -> Callable[[Resources, Logs, Listeners | None], Master]:
    from supervisor.assembly.master import assemble

    return assemble


def _admin_listeners(settings: Settings) -> Listeners:
    return Listeners(replace(settings, bind=(settings.admin,), share_port=False))


def _fill_closed_streams() -> None:
    """Otherwise a socket would get the number of a closed standard stream, and the log lines with it."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
