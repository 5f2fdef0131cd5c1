"""The engine's parts against plain models, with a fake clock."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.ipc import cluster as wire
from supervisor.store.locks import Locks
from supervisor.store.rates import Rates
from supervisor.store.sorted_map import SortedMap
from supervisor.store.table import Postponed
from supervisor.store.values import Values

SECOND = 10**9


def settle(operation, request, now=0):
    while True:
        try:
            return operation(request, now)
        except Postponed:
            pass


def put(values, key, size, *, ttl=None, cache=False, now=0):
    settle(values.put, wire.Put(0, {key: bytes(size)}, ttl, cache), now)


def keys_of(values, now=0):
    return values.list_keys(wire.ListKeys(0, "", None), now)[0]


def test_a_sorted_map_stays_a_map_while_it_grows_and_shrinks():
    chance, subject, model = random.Random(1), SortedMap(), {}
    for share_of_puts in [0.9, 0.05, 0.7, 0]:
        for step in range(20_000):
            key = chance.randrange(5000)
            assert subject.get(key) == model.get(key)
            if chance.random() < share_of_puts:
                subject.put(key, step)
                model[key] = step
            elif key in model:
                assert subject.pop(key) == model.pop(key)
        listed, start = [], 0
        while start is not None:
            page, start = subject.page(start)
            assert len(page) <= 512
            listed += page
        assert listed == sorted(model.items())
        assert subject.first(3) == listed[:3]


@given(
    st.lists(
        st.tuples(
            st.lists(st.sampled_from("abcdeé"), min_size=1, max_size=3),
            st.integers(0, 1500),
            st.sampled_from([None, 1, 3]),
            st.booleans(),
            st.integers(0, 1),
        ),
        max_size=40,
    )
)
def test_p9_the_budget_holds_and_only_cache_is_lost(writes):
    values, model, now = Values(4000), {}, 0
    for keys, size, ttl, cache, seconds in writes:
        now += seconds * SECOND
        try:
            settle(values.put, wire.Put(0, dict.fromkeys(keys, bytes(size)), ttl, cache), now)
            model |= dict.fromkeys(keys, (bytes(size), now + (ttl or 1000) * SECOND, cache))
        except wire.Refusal as refusal:
            assert refusal.reason == "full"
        assert values.table.memory <= 4000
        for key, (value, end, is_cache) in model.items():
            allowed = [None] if end <= now else [value, None] if is_cache else [value]
            assert values.get(wire.Get(0, key), now) in allowed
    values.delete(wire.Delete(0, list(model)), now)
    assert (values.table.count, values.table.memory) == (0, 0)


def test_a_full_store_drops_the_expired_and_then_the_least_recently_used_cache():
    values = Values(45_000)
    put(values, "cache 1", 10_000, cache=True)
    put(values, "cache 2", 10_000, cache=True)
    put(values, "expiring", 10_000, ttl=1)
    put(values, "a", 10_000)
    values.get(wire.Get(0, "cache 1"), 0)
    put(values, "b", 10_000, now=SECOND)
    assert keys_of(values) == ["a", "b", "cache 1", "cache 2"]
    put(values, "c", 10_000)
    with pytest.raises(wire.Refusal, match="--state-memory"):
        put(values, "too large even with no cache", 20_000)
    put(values, "c", 10_000)
    assert keys_of(values) == ["a", "b", "c", "cache 1"]


@given(st.integers(1, 4), st.lists(st.integers(0, 6), max_size=60))
def test_a_rate_limit_is_exact_in_every_window(limit, gaps):
    rates, passed, now = Rates(10_000), [], 0
    for gap in gaps:
        now += gap
        recent = [time for time in passed if time > now - 10]
        wait = settle(rates.hit, wire.Hit(0, "key", limit, 10), now * SECOND)
        assert wait == (0 if len(recent) < limit else recent[0] + 10 - now)
        passed += [] if wait else [now]
    rates.table.remove_expired((now + 10) * SECOND)
    assert rates.table.memory == 0


@given(st.integers(1, 3), st.lists(st.integers(0, 6), max_size=60))
def test_the_earliest_claimants_hold(limit, claimants):
    queue, holders = [], set()
    locks = Locks(lambda claimant, token: holders.add(claimant))
    for claimant in claimants:
        if claimant in queue:
            queue.remove(claimant)
            holders.discard(claimant)
            locks.leave("name", claimant)
        else:
            queue.append(claimant)
            if locks.try_acquire("name", limit):
                holders.add(claimant)
            else:
                locks.enqueue("name", limit, claimant)
        assert holders == set(queue[:limit])
