from unittest.mock import Mock

from hypothesis import given
from hypothesis import strategies as st

from supervisor.throttle.rate_limit import messages as wire
from supervisor.throttle.rate_limit.in_master import Rates
from tests.cluster.in_master.requests import SECOND, settle


@given(st.integers(1, 4), st.lists(st.integers(0, 6), max_size=60))
def test_a_rate_limit_is_exact_in_every_window(limit, gaps):
    rates, passed, now = Rates(Mock(), 10_000), [], 0
    for gap in gaps:
        now += gap
        recent = [time for time in passed if time > now - 10]
        wait = settle(rates.hit, wire.Hit(0, "key", limit, 10), now * SECOND)
        assert wait == (0 if len(recent) < limit else recent[0] + 10 - now)
        passed += [] if wait else [now]
    rates.table.remove_expired((now + 10) * SECOND)
    assert rates.table.memory == 0
