"""The child of `supervisor check`: loads the app as a worker would, short of lifespan, and reports."""

import asyncio
import os
import signal

from supervisor.ipc.messages import TEMPLATE_CHANNEL, Failed, Load, Ready
from supervisor.observe.logs.in_worker.app_logging import configure_logging
from supervisor.observe.logs.in_worker.sender import log_from_template
from supervisor.observe.logs.messages import Log
from supervisor.system import kernel
from supervisor.system.privileges import assume_identity
from supervisor.worker import template
from supervisor.worker.app import loading


async def _build(target: object, load: Load) -> None:
    loading.build_app(target, load.settings)


def _print(line: Log) -> None:
    print(line.text, end="", flush=True)


def main() -> None:
    os.dup2(2, 1)  # What the app prints stays out of the report.
    channel = template.greet(TEMPLATE_CHANNEL)
    load: Load = channel.receive()
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        assume_identity(load.settings, os.environ)
        kernel.die_with_parent()
        target = template.prepare(load, lambda: log_from_template(load.settings, _print))
        if target is None:
            configure_logging(load.settings)
            target = loading.import_target(load).target
        asyncio.run(_build(target, load))
    except BaseException as error:
        channel.send(Failed(loading.describe_failure(error)))
    else:
        channel.send(Ready())
    os._exit(0)


if __name__ == "__main__":
    main()
