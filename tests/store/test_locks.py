from hypothesis import given
from hypothesis import strategies as st

from supervisor.store.locks import Locks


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
