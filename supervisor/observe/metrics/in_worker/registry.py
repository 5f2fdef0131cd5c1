"""Reads the app's own prometheus_client metrics, for the master to merge with those of the other workers."""

import sys
import threading
from contextlib import suppress

from supervisor.observe.metrics.messages import AppMetrics, AskMetrics, Family
from supervisor.system.log import logger
from supervisor.worker.half import WorkerHalf
from supervisor.worker.process import AppProcess

_MAX_SAMPLES = 50_000


class MetricsReader(WorkerHalf):
    def __init__(self, process: AppProcess) -> None:
        self._loop = process.loop
        self._send = process.channel.send
        self._has_warned = self._is_final = False
        process.channel.listen(AskMetrics, self._report_soon)

    def _report_soon(self, _: AskMetrics) -> None:
        if "prometheus_client" in sys.modules:
            # A collector may be slow, or query a database. The app's own threads may all be taken.
            threading.Thread(target=self._read_in_thread, name="supervisor metrics", daemon=True).start()
        else:
            self._report([], None)

    async def close(self) -> None:
        self._report(*_read())
        self._is_final = True  # A thread may still come back with an older reading.

    def _read_in_thread(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._report, *_read())

    def _report(self, families: list[Family], trouble: str | None) -> None:
        if self._is_final:
            return
        self._send(AppMetrics(families))
        if trouble and not self._has_warned:
            self._has_warned = True
            logger.warning("Some of the app's metrics are left out of /metrics: %s", trouble)


def _read() -> tuple[list[Family], str | None]:
    families: list[Family] = []
    room = _MAX_SAMPLES
    try:
        # Only an app that has imported the library can have metrics in it.
        library = sys.modules.get("prometheus_client")
        for metric in library.REGISTRY.collect() if library else ():
            samples = [
                (
                    str(each.name),
                    {str(name): str(text) for name, text in each.labels.items()},
                    float(each.value),
                )
                for each in metric.samples
                if each.name != f"{metric.name}_created"
            ]
            description = str(metric.documentation or "")
            families.append(Family(str(metric.name), str(metric.type), description, samples[:room]))
            if (room := room - len(samples)) < 0:
                return families, f"there are more than {_MAX_SAMPLES} samples, from {metric.name} on"
    except Exception as error:
        return families, repr(error)
    return families, None
