"""What `cluster.state` promises, on both back ends."""

import asyncio
import collections
import dataclasses
import datetime
import decimal
import enum
import uuid

import msgspec
import pytest

from supervisor import cluster
from supervisor.cluster import state
from supervisor.cluster.messages import MAX_VALUE_SIZE
from tests.cluster.backends import eventually

pytestmark = pytest.mark.usefixtures("backend")


class Colour(enum.IntEnum):
    RED = 49


class Name(enum.StrEnum):
    HITS = "hits"


class User(msgspec.Struct):
    name: str
    roles: set[str]


@dataclasses.dataclass
class Point:
    x: int


async def is_gone(key):
    return await state.get(key, cluster.MISSING) is cluster.MISSING


async def test_values_come_back_as_they_went_in():
    values = [None, True, 0, 45, 49, -1, 2**64 - 1, -(2**63), 1.0, "", "7", "é\0", b"", b"7", [], {}]
    values.append({"z": [1, {2: b"x", None: 0.5}], "a": False})
    for value in values:
        await state.set("key", value)
        assert repr(await state.get("key", "default")) == repr(value)


async def test_other_values_are_refused_by_name_and_place():
    others = [(1,), {1}, bytearray(), Colour.RED, Point(1), uuid.uuid4(), decimal.Decimal(1), object()]
    for value in [*others, datetime.datetime.now(), collections.OrderedDict(), User("a", set())]:
        with pytest.raises(cluster.UnsupportedValue, match=type(value).__name__):
            await state.set("key", value)
    with pytest.raises(cluster.UnsupportedValue, match=r"value\['a'\]\[1\] is of type tuple"):
        await state.set("key", {"a": [0, ()]})
    cycle = []
    cycle.append(cycle)
    for value in [2**64, "\ud800", cycle, {(1, 2): 3}]:
        with pytest.raises(cluster.UnsupportedValue):
            await state.set("key", value)
    assert await is_gone("key")


async def test_typed_values():
    now = datetime.datetime.now(datetime.UTC)
    for value in [User("ada", {"admin"}), Point(1), Colour.RED, now, uuid.uuid4(), (1, "a")]:
        await state.set("key", value, type=type(value))
        found = await state.get("key", type=type(value))
        assert (found, type(found)) == (value, type(value))
    with pytest.raises(cluster.WrongType, match="User"):
        await state.get("key", type=User)
    with pytest.raises(cluster.UnsupportedValue):
        await state.set("key", User("ada", {3}), type=User)
    with pytest.raises(cluster.UnsupportedValue, match="would not come back equal"):
        await state.set("key", {"a": (1,)}, type=dict)


async def test_set_if_absent_has_one_winner():
    results = await asyncio.gather(*(state.set_if_absent("key", n) for n in range(20)))
    assert results.count(True) == 1
    assert await state.get("key") == results.index(True)


async def test_compare_and_set():
    assert not await state.compare_and_set("key", None, 1)
    assert await state.compare_and_set("key", cluster.MISSING, None)
    assert not await state.compare_and_set("key", cluster.MISSING, 1)
    assert await state.compare_and_set("key", None, {"a": 1, "b": 2})
    assert not await state.compare_and_set("key", {"a": 1}, 3)
    assert await state.compare_and_set("key", {"b": 2, "a": 1}, 3)
    assert await state.incr("key") == 4


async def test_counters_are_exact_to_64_bits():
    assert sorted(await asyncio.gather(*(state.incr(Name.HITS) for _ in range(200)))) == list(range(1, 201))
    assert await state.incr("hits", -201) == await state.get("hits") == -1
    await state.set("hits", 2**63 - 2)
    assert await state.incr("hits") == 2**63 - 1
    await state.set("too large", 2**63)
    with pytest.raises(cluster.WrongType):
        await state.incr("too large", -1)
    for value in [2**63 - 1, "1", b"1", 1.0, True, None]:
        await state.set("hits", value)
        with pytest.raises(cluster.WrongType, match="hits"):
            await state.incr("hits")
        assert await state.get("hits") == value


async def test_many_keys_at_once():
    items = {f"k{n}": n for n in range(1000)}
    await state.set_many(items)
    assert await state.get_many(items) == items
    assert await state.delete_many(["k1", "k1", "k2", "none"]) == 2
    assert await state.get_many(["k0", "k1"]) == {"k0": 0}
    assert (await state.delete("k0"), await state.delete("k0")) == (True, False)
    await state.set_many({})
    assert (await state.get_many([]), await state.delete_many([])) == ({}, 0)


async def test_listing_takes_the_prefix_literally():
    for batch in range(3):
        await state.set_many({f"user:{batch}:{n}": n for n in range(1000)})
    await state.set_many(dict.fromkeys(["u*", "u[a]", "u\\", "user", "user;", "é", ""]))
    assert await state.keys("user:1:") == sorted(f"user:1:{n}" for n in range(1000))
    assert len({key async for key in state.scan("user:")}) == 3000
    assert len(await state.keys()) == 3007
    assert [await state.keys(prefix) for prefix in ["u*", "u[", "u\\", "é", "x"]] == [
        ["u*"],
        ["u[a]"],
        ["u\\"],
        ["é"],
        [],
    ]
    with pytest.raises(cluster.LimitExceeded, match="scan"):
        await state.keys(limit=100)


async def test_expiry():
    await state.set("cleared", 1, ttl=0.3)
    await state.set("cleared", 2)
    await state.incr("lasting")
    await state.incr("lasting", ttl=0.01)
    await state.set("long", 1, ttl=600)
    await state.set_many({"many": 1}, ttl=0.3)
    await state.incr("counter", 9, ttl=0.3)
    await state.incr("counter", ttl=1)
    await state.set_if_absent("swapped", 1, ttl=0.3)
    await state.compare_and_set("swapped", 1, 2)
    for key in ["many", "counter", "swapped"]:
        await eventually(lambda key=key: is_gone(key))
    assert await state.keys() == ["cleared", "lasting", "long"]


async def test_p9_sizes_are_bounded():
    largest = bytes(MAX_VALUE_SIZE - 5)
    for key in "abc":
        await state.set(key, largest)
    assert await state.get("a") == largest
    for too_much in [
        state.set("a", largest + b"!"),
        state.set_many(dict.fromkeys("abc", largest)),
        state.get_many(["a", "b", "c"]),
        state.get("é" * 257),
        state.delete_many(map(str, range(1001))),
    ]:
        with pytest.raises(cluster.LimitExceeded):
            await too_much


async def test_a_bad_argument_fails_only_its_own_call():
    bad = [
        state.get(1),
        state.get("\ud800"),
        state.incr("n", 2**63),
        state.incr("n", 1.0),
        state.get_many("ab"),
    ]
    bad += [state.set("n", 1, ttl=ttl) for ttl in [0, -1, float("nan"), float("inf"), "1"]]
    *errors, count = await asyncio.gather(*bad, state.incr("n"), return_exceptions=True)
    assert all(isinstance(error, TypeError | ValueError) for error in errors)
    assert count == 1


async def test_a_cancelled_call_disturbs_no_other():
    await state.set_many({"a": "a", "b": "b"})
    first, second = asyncio.create_task(state.get("a")), asyncio.create_task(state.get("b"))
    await asyncio.sleep(0)
    first.cancel()
    assert await second == "b"


async def test_threads_use_the_blocking_flavour():
    shared_lock = cluster.blocking.lock("total")

    def add():
        for _ in range(10):
            cluster.blocking.state.incr("hits")
            with shared_lock:
                cluster.blocking.state.set("total", cluster.blocking.state.get("total", 0) + 1)

    await asyncio.gather(*(asyncio.to_thread(add) for _ in range(4)))
    assert await state.get_many(["hits", "total"]) == {"hits": 40, "total": 40}
    with pytest.raises(RuntimeError, match="stall this event loop"):
        cluster.blocking.state.get("hits")
