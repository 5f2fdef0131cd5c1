"""A template and the processes that it forks, with each feature's half."""

from supervisor import cluster, offload, throttle
from supervisor.cluster.in_worker.attachment import Attachment
from supervisor.cluster.messages import ClusterReply
from supervisor.ipc.blocking import BlockingChannel
from supervisor.ipc.framing import FrameReader
from supervisor.ipc.messages import TEMPLATE_CHANNEL, WORKER_ROLE, Assign, Load
from supervisor.observe.logs.in_worker.sender import WorkerLogs, log_from_template
from supervisor.observe.metrics.in_worker.registry import MetricsReader
from supervisor.observe.metrics.in_worker.tally import Tallier
from supervisor.observe.stalls.in_worker.watchdog import Watchdog
from supervisor.offload.in_worker.pool_process import PoolProcess
from supervisor.offload.in_worker.relay import Offloading, learning_threshold
from supervisor.offload.messages import ROLE as OFFLOAD
from supervisor.offload.messages import Learned
from supervisor.throttle.admission.in_worker.recent_users import RecentUsers
from supervisor.throttle.concurrency.in_worker import ConcurrencyLimit
from supervisor.throttle.rate_limit.in_worker.middleware import share_rate_limits
from supervisor.worker import template
from supervisor.worker.half import WorkerHalf
from supervisor.worker.process import AppProcess
from supervisor.worker.service import Worker


def main(descriptor: int = TEMPLATE_CHANNEL) -> int:
    # With the whole API loaded here, workers share its pages, and none imports it from a later version.
    for feature in (cluster, offload, throttle):
        for name in feature.__all__:
            getattr(feature, name)
    FrameReader(ClusterReply | Learned)  # Likewise, msgspec studies these types once, and not in each worker.
    return template.main(descriptor, log_from_template, _become)


def _become(channel: BlockingChannel, load: Load, assignment: Assign, preloaded: object | None) -> int:
    kind = {WORKER_ROLE: Worker, OFFLOAD: PoolProcess}[assignment.role]
    return kind(channel, load, assignment).run(preloaded, _halves)


def _halves(process: AppProcess) -> list[WorkerHalf]:
    """The wrapper of a later one goes around that of an earlier one."""
    settings = process.settings
    halves = [WorkerLogs(process), link := Attachment(process)]
    share_rate_limits(link, settings.rate_limit_memory)
    link.companions[RecentUsers] = RecentUsers(link, process.descriptors.pop("admission filters"))
    if settings.admin:
        halves.append(MetricsReader(process))
    stall_thresholds = [learning_threshold(settings)]
    if isinstance(process, Worker):
        stall_thresholds.append(settings.stall_threshold)
        halves.append(Tallier(process.channel))
        halves.append(Offloading(process))
        halves.append(ConcurrencyLimit(settings.limit_concurrency))
    return [*halves, Watchdog(process, stall_thresholds)]
