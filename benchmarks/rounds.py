"""Measures a rate: the client on one core, each server in turn on another, round by round."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cache

from benchmarks.processes import Address
from benchmarks.report import Row, recording_failure
from benchmarks.servers import Server, serving
from benchmarks.wrk import WARM_UP_SECONDS, Result

SATURATED = 0.9

Drive = Callable[[float], Result]
"""Applies the load for that many seconds."""


@cache
def cores() -> tuple[int, int]:
    """The client's and the server's."""
    if len(usable := sorted(os.sched_getaffinity(0))) < 2:
        sys.exit("This benchmark needs two cores: one for the client and one for the server.")
    return usable[0], usable[-1]


def take_turns(
    row: Row,
    names: list[str],
    rounds: int,
    seconds: float,
    client: Callable[[Address], AbstractContextManager[Drive]],
    app: str,
    **serving_options: bool,
) -> list[str]:
    """Fill the row. `client` gets an address, and checks the answers. Returns a note for each idle server."""
    busy = Row("Share of its core that the server used")
    entrants: list[Server] = []
    with ExitStack() as running:
        for name in names:
            with recording_failure(name, row):
                server = running.enter_context(serving(name, app, core=cores()[1], **serving_options))
                with client(server.address) as drive:
                    drive(WARM_UP_SECONDS)
                server.program.settle()
                entrants.append(server)
        for _ in range(rounds):
            for server in entrants:
                with recording_failure(server.name, row):
                    with client(server.address) as drive:
                        before = server.program.cpu_seconds()
                        result = drive(seconds)
                        row.add(server.name, result.rate)
                        busy.add(server.name, (server.program.cpu_seconds() - before) / result.seconds)
                    server.program.settle()  # What it has left to do would run in the next server's time.
            entrants.reverse()
    return [
        f"{row.label}: {name} used only {share:.0%} of its core."
        for name, share in busy.figures.items()
        if share < SATURATED
    ]
