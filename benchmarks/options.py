"""The command line that the benchmarks share."""

import argparse
import signal
import sys
from collections.abc import Callable, Collection, Iterable

from benchmarks.servers import SERVERS


class Options(argparse.ArgumentParser):
    def __init__(
        self, method: str, *, rounds: int, seconds: float | None = None, servers: Collection[str] = SERVERS
    ) -> None:
        super().__init__(description=method, formatter_class=argparse.RawDescriptionHelpFormatter)
        if servers:
            self.add_filter("--servers", servers)
        self.add_number("--rounds", rounds, "samples of each figure")
        if seconds:
            self.add_number("--seconds", float(seconds), "length of a timed round")

    def add_filter(self, flag: str, choices: Iterable[str]) -> None:
        known = list(choices)

        def names(text: str) -> list[str]:
            chosen = list(dict.fromkeys(text.split(",")))
            if unknown := [name for name in chosen if name not in known]:
                raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
            return chosen

        self.add_argument(flag, type=names, default=known, metavar="A,B", help=f"default: {', '.join(known)}")

    def add_number(self, flag: str, default: float, meaning: str) -> None:
        def number(text: str) -> float:
            if not 0 < (value := type(default)(text)) < float("inf"):
                raise argparse.ArgumentTypeError("must be above zero")
            return value

        self.add_argument(
            flag, type=number, default=default, metavar="N", help=f"{meaning} (default: {default})"
        )


def run(main: Callable[[], int]) -> None:
    """Run a benchmark so that a signal unwinds it, which stops the servers that it started."""
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        # Dying of the signal tells a calling shell to stop too.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
