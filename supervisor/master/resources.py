"""What a process has taken by the time that it becomes the master."""

from typing import NamedTuple

from supervisor.master.configurator import Configurator
from supervisor.master.control_socket import ControlSocket
from supervisor.master.groups import Groups
from supervisor.master.listeners import Listeners
from supervisor.master.releases import Releases
from supervisor.master.systemd import ServiceManager


class Resources(NamedTuple):
    configurator: Configurator
    releases: Releases
    groups: Groups
    listeners: Listeners
    control: ControlSocket
    systemd: ServiceManager
