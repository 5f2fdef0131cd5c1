"""The Autobahn test suite. AUTOBAHN=all adds the slow sections: 9 (volume), 12 and 13 (compression)."""

import os
from collections import Counter

import kosoku
import pytest

from tests.protocols.probing import Probe


async def assert_all_pass(cases, at_least, concurrency):
    # No pings of ours: a slow case would count them as frames that it did not expect.
    with Probe("--no-access-log", "--ws-ping-interval", 0) as server, server.logging_nothing():
        url = f"ws://{server.addresses[0]}/ws_echo"
        try:
            results = await kosoku.run_fuzzingclient(url, cases, concurrency=concurrency)
        except kosoku.FailureError as failure:
            print(failure)
            results = failure.results
    print("behaviour:", Counter(result.behavior.value for result in results))
    print("closing:", Counter(result.behavior_close.value for result in results))
    print("non-strict:", [result.case_id for result in results if result.behavior.value == "NON-STRICT"])
    assert [result.case_id for result in results if not result.passed] == []
    assert len(results) >= at_least


async def test_the_quick_sections_pass():
    await assert_all_pass([f"{section}.*" for section in (1, 2, 3, 4, 5, 6, 7, 10)], 240, concurrency=16)


@pytest.mark.skipif(os.environ.get("AUTOBAHN") != "all", reason="slow; set AUTOBAHN=all")
@pytest.mark.timeout(1800)
async def test_every_case_passes():
    await assert_all_pass(None, 500, concurrency=4)
