"""A short, seeded pass over the fuzzer's targets, which also keeps them working."""

import random

import pytest

from tests.fuzz.targets import SAMPLES, runner


@pytest.fixture(autouse=True)
def fresh_loop():
    yield
    runner().close()
    runner.cache_clear()


@pytest.mark.parametrize("target", SAMPLES, ids=lambda target: target.__name__)
def test_damaged_input_cut_at_any_byte_does_no_harm(target):
    sample, chance = SAMPLES[target], random.Random(0)
    for cut in range(len(sample)):
        target(sample, cut)
        for _ in range(3):
            damaged = bytearray(sample)
            damaged[cut] = chance.choice([0, 1, 0xFF, chance.randrange(256)])
            target(bytes(damaged), chance.randrange(len(sample)))
