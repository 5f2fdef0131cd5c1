"""--offload auto: which routes go to the pool, and when they return."""

from collections import deque

from supervisor.observe.stalls.messages import Stall
from supervisor.system.log import logger

BLOCKS_TO_LEAVE = 3
WINDOW = 600.0
QUIET_RUNS_TO_RETURN = 100

_BLOCKS_KEPT = 64
_BLOCK_WEIGHT = 50
_MAX_RULES = 200
_MAX_SUSPECTS = 1000


class RouteLearner:
    """Each method says whether the rules have changed."""

    def __init__(self) -> None:
        self._quiet_runs: dict[str, int] = {}
        self._exempt: dict[str, str] = {}
        self._never_exempt: set[str] = set()
        self._suspects: dict[str, deque[tuple[float, int]]] = {}

    @property
    def rules(self) -> list[str]:
        return list(self._quiet_runs)

    @property
    def exempt(self) -> list[str]:
        return list(self._exempt)

    def blocked(self, stall: Stall, worker: int, now: float) -> bool:
        route = stall.route
        if route is None:
            return False
        if route in self._quiet_runs:
            self._quiet_runs[route] = 0
            if stall.request not in self._exempt:
                return False
            # The pool could not see the router's parameters, so none of its word on this rule holds.
            self._never_exempt.add(route)
            self._forget_exemptions(route)
            return True
        blocks = self._suspects[route] = self._suspects.pop(route, deque(maxlen=_BLOCKS_KEPT))
        blocks.append((now, worker))
        if len(self._suspects) > _MAX_SUSPECTS:
            del self._suspects[next(iter(self._suspects))]
        workers = [each for at, each in blocks if now - at <= WINDOW]
        # One block in each worker may be just a first request that fills a cache.
        if len(workers) < BLOCKS_TO_LEAVE or workers.count(worker) < 2 or len(self._quiet_runs) >= _MAX_RULES:
            return False
        del self._suspects[route]
        self._quiet_runs[route] = 0
        logger.info(
            "Offloading %s: it blocked the event loop %d times, last for %d ms at %s",
            *(route, len(workers), stall.seconds * 1000, stall.place),
        )
        return True

    def blocked_in_pool(self, stall: Stall) -> None:
        if stall.route in self._quiet_runs:
            self._quiet_runs[stall.route] = max(self._quiet_runs[stall.route] - _BLOCK_WEIGHT, 0)

    def ran_in_pool(self, rule: str, route: str) -> bool:
        if rule not in self._quiet_runs:
            return False
        if route != rule and rule not in self._never_exempt:
            if "{" in route or route in self._exempt:
                return False
            self._exempt[route] = rule
            if len(self._exempt) > _MAX_RULES:
                del self._exempt[next(iter(self._exempt))]
            return True
        self._quiet_runs[rule] += 1
        if self._quiet_runs[rule] <= QUIET_RUNS_TO_RETURN:
            return False
        del self._quiet_runs[rule]
        self._never_exempt.discard(rule)
        self._forget_exemptions(rule)
        logger.info("%s returns to the workers: it has all but stopped blocking", rule)
        return True

    def _forget_exemptions(self, rule: str) -> None:
        self._exempt = {request: its_rule for request, its_rule in self._exempt.items() if its_rule != rule}
