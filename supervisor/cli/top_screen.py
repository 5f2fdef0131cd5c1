"""Draws `top` at whatever size the terminal has."""

from collections.abc import Callable
from typing import NamedTuple

from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table
from rich.text import Text

from supervisor.assembly.status import Status
from supervisor.cli.status_table import duration, mebibytes
from supervisor.cli.top_history import History, Point
from supervisor.ipc.status import WorkerStatus
from supervisor.system.terminal import printable

_BARS = " ▁▂▃▄▅▆▇█"
_STATE_STYLES = {"serving": "green", "blocked": "bold red", "ending": "red", "waiting": "red"}


class _Process(NamedTuple):
    worker: WorkerStatus
    points: list[Point]


class _Column(NamedTuple):
    title: str
    least_width: int
    """Of the terminal, for this column to show."""
    cell: Callable[[_Process], object]


def _milliseconds(seconds: float) -> str:
    return "-" if not seconds else f"{seconds:.1f}s" if seconds >= 1 else f"{seconds * 1000:.3g}ms"


class _Series(NamedTuple):
    title: str
    field: str
    style: str
    floor: float
    """The least full scale, so that noise stays flat."""
    show: Callable[[float], str]


_SERIES = (
    _Series("REQ/S", "rate", "cyan", 10, lambda rate: f"{rate:,.0f}"),
    _Series("P99", "p99", "magenta", 0.01, _milliseconds),
    _Series("LAG", "lag", "yellow", 0.1, _milliseconds),
)
_COLUMNS = (
    _Column("MEMORY", 46, lambda row: mebibytes(row.worker.private_memory)),
    _Column("CPU", 74, lambda row: f"{row.worker.cpu_percent:.0f}%"),
    _Column("CONNS", 80, lambda row: row.worker.connections),
    _Column("ACTIVE", 100, lambda row: row.worker.in_flight),
    _Column("PID", 110, lambda row: row.worker.pid or "-"),
    _Column("REL", 120, lambda row: row.worker.release),
    _Column("UP", 120, lambda row: duration(row.worker.uptime)),
)


def _line(text: str, style: str = "") -> Text:
    # Paths and messages come from clients and from the app, so they must not be read as markup.
    return Text(printable(text).replace("\n", " "), style, no_wrap=True, overflow="ellipsis")


class Screen:
    def __init__(self, history: History) -> None:
        self._history = history

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        assert self._history.latest
        status, series = self._history.latest
        rows = [_Process(each, series[each.pid]) for each in status.workers]
        total = sum(row.points[-1].rate for row in rows if row.points)
        rows += [_Process(each, series[each.pid]) for each in status.offload.processes]
        yield _line(f"{status.app} is {status.state} on {', '.join(status.addresses)}", "bold")
        yield _line(
            f"{total:,.0f} req/s, release {status.release or '-'}, up {duration(status.uptime)}, "
            f"{status.stall_count} stalls, {status.restarts} restarts, {status.offload.waiting} jobs waiting",
            "dim",
        )
        yield ""
        notes = _notes(status)[:4]
        room = max(console.height - len(notes) - 10, 1)
        if len(rows) > room:  # Those in trouble are the ones to keep in sight.
            rows.sort(key=lambda row: (not row.worker.blocked_by, row.worker.state == "serving"))
        yield _table(rows[:room], options.max_width)
        yield _line(f"and {len(rows) - room} more" if len(rows) > room else "", "dim")
        yield from notes
        yield _line("Recent events (q quits)", "bold")
        for event in status.recent_events[-max(console.height - len(rows[:room]) - len(notes) - 7, 1) :]:
            yield _line(event)


def _notes(status: Status) -> list[Text]:
    blocked = [
        _line(f"Worker {each.slot} is blocked by {each.blocked_by}", "red")
        for each in status.workers
        if each.blocked_by
    ]
    slow = [
        _line(
            f"Worker {each.slot} has run {each.oldest_request} for {duration(each.oldest_request_age)}",
            "yellow",
        )
        for each in status.workers
        if each.oldest_request_age >= 1
    ]
    switch = status.shared_state.overload_switch
    return [_line(f"The overload switch is {switch}", "red")] * (switch != "auto") + blocked + slow


def _table(rows: list[_Process], width: int) -> Table:
    columns = [column for column in _COLUMNS if width >= column.least_width]
    label_width = max([4, *(len(row.worker.label) for row in rows)])
    spark = min((width - 36 - label_width - 7 * len(columns)) // len(_SERIES), 30)
    table = Table(box=None, padding=(0, 1, 0, 0), header_style="bold")
    table.add_column("SLOT", no_wrap=True)
    table.add_column("STATE", no_wrap=True, min_width=8)
    cells: list[list[Text]] = []
    for row in rows:
        state = "blocked" if row.worker.blocked_by else row.worker.state
        cells.append([Text(row.worker.label), Text(state, _STATE_STYLES.get(state, "yellow"))])
    for series in _SERIES:
        values = [[getattr(point, series.field) for point in row.points][-max(spark, 1) :] for row in rows]
        scale = max([series.floor, *(value for each in values for value in each)])
        table.add_column(series.title, justify="right", no_wrap=True, min_width=6)
        if spark >= 3:
            table.add_column("", no_wrap=True)
        for line, each in zip(cells, values, strict=True):
            line.append(Text(series.show(each[-1]) if each else "-"))
            if spark >= 3:
                bars = "".join(_BARS[max(round(value / scale * 8), value > 0)] for value in each)
                line.append(Text(bars.ljust(spark), series.style))
    for column in columns:
        table.add_column(column.title, justify="right", no_wrap=True)
    for line, row in zip(cells, rows, strict=True):
        table.add_row(*line, *(Text(str(column.cell(row))) for column in columns))
    return table
