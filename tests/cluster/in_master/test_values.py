"""The store against a plain model, with a fake clock."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.cluster import messages as wire
from supervisor.cluster.in_master.values import Values
from tests.cluster.in_master.requests import SECOND, settle


def put(values, key, size, *, ttl=None, cache=False, now=0):
    settle(values.put, wire.Put(0, {key: bytes(size)}, ttl, cache), now)


def keys_of(values, now=0):
    return values.list_keys(wire.ListKeys(0, "", None), now)[0]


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
        except wire.StoreError as rejection:
            assert rejection.reason == "full"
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
    with pytest.raises(wire.StoreError, match="--state-memory"):
        put(values, "too large even with no cache", 20_000)
    put(values, "c", 10_000)
    assert keys_of(values) == ["a", "b", "c", "cache 1"]
