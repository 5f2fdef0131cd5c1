from hypothesis import given
from hypothesis import strategies as st

from supervisor.cluster.in_master.locks import Locks


@given(st.integers(1, 3), st.lists(st.integers(0, 6), max_size=60))
def test_the_earliest_contenders_hold(limit, contenders):
    queue, holders = [], set()
    locks = Locks(lambda contender, token: holders.add(contender))
    for contender in contenders:
        if contender in queue:
            queue.remove(contender)
            holders.discard(contender)
            locks.leave("name", contender)
        else:
            queue.append(contender)
            if locks.try_acquire("name", limit):
                holders.add(contender)
            else:
                locks.enqueue("name", limit, contender)
        assert holders == set(queue[:limit])
