"""A real systemd and journald, as a user manager in namespaces of its own, with the shipped units."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

from tests.support.namespaces import PYTHON_FOLDERS
from tests.support.server import ROOT, wait_until

UNITS = ROOT / "systemd"
INSTANCES = ("shop", "blog")

_BOOT = """
set -e
ip link set lo up
for place in /run /sys/fs/cgroup /var/log; do mount -t tmpfs -o mode=755 none $place; done
[ ! -e /dev/kmsg ] || mount --bind /dev/null /dev/kmsg
mount --bind "$1/srv" /srv
mkdir -p /run/systemd/system /run/systemd/journal /run/home
for group in $2; do
    mkdir -p "/sys/fs/cgroup/systemd/$group"
    ln -s /dev/null "/sys/fs/cgroup/systemd/$group/cgroup.procs"
done
/lib/systemd/systemd-journald &
systemd --user &
wait
"""

# Only what a user namespace with one user cannot do, and where the files are. The rest runs as shipped.
_OVERRIDE = """
[Service]
User=
DynamicUser=no
ProtectHome=tmpfs
BindReadOnlyPaths={python}
Environment=ASGI_SUPERVISOR_CONFIG=/srv/{name}/config.toml PYTHONPATH={root}
"""


class Manager:
    def __init__(self, folder):
        self.srv, self.units = folder / "srv", folder / "units"
        shutil.copytree(UNITS, self.units)
        for target in ("default", "basic", "sockets", "shutdown"):
            (self.units / f"{target}.target").write_text("[Unit]\n")
        python = " ".join(str(each) for each in PYTHON_FOLDERS)
        for unit, name in (("asgi-supervisor", "app"), ("asgi-supervisor@", "%i")):
            self.override(f"{unit}.service", _OVERRIDE.format(python=python, name=name, root=ROOT), "test")
        for name in ("app", *INSTANCES):
            (self.srv / name).mkdir(parents=True)
            (self.srv / name / ".venv").symlink_to(sys.prefix)
        slice_ = r"app.slice/app-asgi\x2dsupervisor.slice"
        groups = [".", "init.scope", "app.slice", slice_]
        groups += [f"app.slice/asgi-supervisor.{kind}" for kind in ("service", "socket")]
        groups += [f"{slice_}/asgi-supervisor@{name}.service" for name in INSTANCES]
        groups += [f"app.slice/asgi-supervisor@{name}.socket" for name in INSTANCES]
        self._environment = {
            "PATH": os.environ["PATH"] + ":/usr/sbin",
            "HOME": "/run/home",
            "XDG_RUNTIME_DIR": "/run",
            "SYSTEMD_UNIT_PATH": str(self.units),
        }
        unshare = ["unshare", "-r", "-m", "-p", "-f", "-n", "--kill-child", "--mount-proc"]
        self._process = subprocess.Popen(
            [*unshare, "sh", "-c", _BOOT, "sh", folder, " ".join(groups)], env=self._environment
        )

    def wait_booted(self):
        self._init = wait_until(psutil.Process(self._process.pid).children)[0].pid
        for socket in ("systemd/private", "systemd/journal/stdout"):
            wait_until(Path(f"/proc/{self._init}/root/run/{socket}").exists, what=socket)
        wait_until(lambda: self.systemctl("is-active", "default.target", check=False).returncode == 0)

    def close(self):
        self._process.kill()
        self._process.wait()

    def override(self, unit, text, name="tweak"):
        (self.units / f"{unit}.d").mkdir(exist_ok=True)
        (self.units / f"{unit}.d" / f"{name}.conf").write_text(text)

    def start(self, *command, **options):
        inside = ["nsenter", "-t", str(self._init), "-U", "-m", "-n", "-p", "--preserve-credentials"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*inside, *map(str, command)], env=self._environment, **pipes | options)

    def run(self, *command, check=True):
        with self.start(*command) as process:
            out, err = process.communicate(timeout=60)
        assert not check or process.returncode == 0, out + err
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def systemctl(self, *arguments, check=True):
        return self.run("systemctl", "--user", *arguments, check=check)

    def show(self, name, unit="asgi-supervisor"):
        return self.systemctl("show", "--value", "-p", name, unit).stdout.strip()

    def get(self, path="/", *curl):
        return json.loads(self.run("curl", "-sS", *curl, f"http://127.0.0.1:8000{path}").stdout)

    def journal(self):
        lines = self.run("journalctl", "-q", "-a", "-o", "json", check=False).stdout.splitlines()
        return [(int(each.get("PRIORITY", 6)), each["MESSAGE"]) for each in map(json.loads, lines)]
