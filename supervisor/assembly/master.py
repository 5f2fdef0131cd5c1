"""The master, with each feature's half."""

import signal

from supervisor.cluster.in_master.engine import Engine
from supervisor.master.listeners import Listeners
from supervisor.master.main import Master
from supervisor.master.resources import Resources
from supervisor.observe.logs.in_master import Logs
from supervisor.observe.metrics.in_master.totals import Totals
from supervisor.observe.stalls.in_master import StallRecord
from supervisor.offload.in_master.half import OffloadPools, suggest_offloading
from supervisor.offload.in_master.pool import OffloadPolicy
from supervisor.throttle.admission.in_master import Admissions
from supervisor.throttle.rate_limit.in_master import Rates


def assemble(resources: Resources, logs: Logs, admin: Listeners | None) -> Master:
    master = Master(resources, pools=[OffloadPolicy()])
    master.loop.add_signal_handler(signal.SIGUSR1, logs.reopen)
    rates = Rates(master.loop, master.settings.rate_limit_memory)
    admissions = Admissions()
    engine = Engine(master.loop, master.settings, [rates.handlers, admissions.handlers])
    offload = OffloadPools(master)
    stalls = StallRecord(master.handle, suggest_offloading)
    totals = Totals()
    master.halves += [logs, engine, rates, admissions, offload, stalls, totals]
    if admin:
        # Only this needs the protocol code, which the master is otherwise spared.
        from supervisor.observe.metrics.in_master.admin import AdminServer
        from supervisor.observe.metrics.in_master.page import MetricsPage

        page = MetricsPage(master, totals, [stalls.metrics, offload.metrics, engine.metrics])
        master.halves.append(AdminServer(master, page, admin))
    return master
