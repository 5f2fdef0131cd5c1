import random

from supervisor.cluster.in_master.sorted_map import SortedMap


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
