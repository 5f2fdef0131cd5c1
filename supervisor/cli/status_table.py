"""A status as text."""

from operator import itemgetter

from supervisor.assembly.status import Status
from supervisor.ipc.messages import WORKER_ROLE
from supervisor.ipc.status import WorkerStatus
from supervisor.observe.stalls.messages import Offender
from supervisor.offload.messages import OffloadStatus

_WORKER_COLUMNS = "SLOT,PID,RELEASE,STATE,UP,CONNS,ACTIVE,REQUESTS,CPU,RSS,PRIVATE,RESTARTS,OLDEST REQUEST"
_POOL_COLUMNS = "SLOT,PID,RELEASE,STATE,ACTIVE,JOBS,CPU,PRIVATE,RESTARTS"
_BLOCKED = 1.0


def render_status(status: Status) -> str:
    release = f"release {status.release} from {status.directory}" if status.release else "no release yet"
    shared = status.shared_state
    lines = [
        f"{status.app} is {status.state} on {', '.join(status.addresses)}",
        f"Master {status.pid}, up {duration(status.uptime)}, {release}",
        f"Shared state in {shared.backend}"
        + f": {shared.keys} key{'s' * (shared.keys > 1)}, {mebibytes(shared.memory)}" * bool(shared.keys),
        "",
        *_processes(_WORKER_COLUMNS, status.workers),
    ]
    for worker in status.workers:
        if worker.blocked_by:
            lines.append(f"Worker {worker.slot} is blocked by {worker.blocked_by}")
        if worker.changed_code:
            lines.append(f"Worker {worker.slot} loaded code newer than its release: {worker.changed_code}")
    if shared.overload_switch != "auto":
        lines.append(
            f"The overload switch is {shared.overload_switch}: `supervisor overload auto` releases it"
        )
    lines += _offload(status.offload)
    if status.worst_offenders:
        lines += ["", f"Stalls: {status.stall_count}. The worst offenders:"]
        lines += table(
            [("TOTAL", "WORST", "TIMES", "ROUTE", "PLACE"), *map(_offender, status.worst_offenders)]
        )
    if status.last_reload_error:
        lines += ["", f"The last reload failed. {status.last_reload_error}"]
    return "\n".join(lines)


def _processes(columns: str, processes: list[WorkerStatus]) -> list[str]:
    titles = (*columns.split(","), "LAST EXIT")
    return table([titles, *map(itemgetter(*titles), map(_cells, processes))])


def _cells(each: WorkerStatus) -> dict[str, object]:
    is_blocked = each.role == WORKER_ROLE and each.blocked_for >= _BLOCKED
    oldest = each.oldest_request and f"{duration(each.oldest_request_age)} {each.oldest_request[:40]}"
    return {
        "SLOT": each.label,
        "PID": each.pid or "-",
        "RELEASE": each.release,
        "STATE": f"blocked {duration(each.blocked_for)}" if is_blocked else each.state,
        "UP": duration(each.uptime),
        "CONNS": each.connections,
        "ACTIVE": each.in_flight,
        "REQUESTS": each.requests,
        "JOBS": each.requests,
        "CPU": f"{each.cpu_percent:.0f}%",
        "RSS": mebibytes(each.rss),
        "PRIVATE": mebibytes(each.private_memory),
        "RESTARTS": each.restarts,
        "OLDEST REQUEST": oldest or "-",
        "LAST EXIT": each.last_exit or "-",
    }


def _offload(offload: OffloadStatus) -> list[str]:
    if not (offload.processes or offload.waiting or offload.learned_routes):
        return []
    lines = [
        "",
        f"Offload pool: {offload.waiting} jobs waiting",
        *_processes(_POOL_COLUMNS, offload.processes),
    ]
    return lines + [f"Learned: {route}" for route in offload.learned_routes]


def _offender(offender: Offender) -> tuple[object, ...]:
    seconds = f"{offender.total_seconds:.1f}s", f"{offender.worst_seconds * 1000:.0f}ms"
    return *seconds, offender.count, offender.route or "-", offender.place


def table(rows: list[tuple[object, ...]]) -> list[str]:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, map(str, row), widths, strict=True)).rstrip() for row in rows]


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{seconds:.0f}s"


def mebibytes(count: int) -> str:
    return f"{count / 2**20:.1f}M"
