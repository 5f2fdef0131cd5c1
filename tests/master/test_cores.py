import os

import pytest

from supervisor.master.cores import usable_cores

V2 = "0::/a/b\n"
V1 = "3:memory:/m\n2:cpu,cpuacct:/a\n"


@pytest.mark.parametrize(
    ("groups", "files", "affinity", "count", "reason"),
    [
        (V2, {"a/b/cpu.max": "max 100000"}, 8, 8, "one per core"),
        (V2, {"a/b/cpu.max": "50000 100000"}, 8, 1, "quota of 0.5"),
        (V2, {"a/b/cpu.max": "400000 100000", "a/cpu.max": "150000 100000"}, 8, 2, "quota of 1.5"),
        (V2, {"cpu.max": "300000 100000"}, 8, 3, "quota of 3"),
        (V2, {"a/b/cpu.max": "400000 100000"}, 2, 2, "affinity"),
        (V1, {"cpu/a/cpu.cfs_quota_us": "200000", "cpu/a/cpu.cfs_period_us": "100000"}, 8, 2, "quota of 2"),
        (V1, {"cpu/a/cpu.cfs_quota_us": "-1", "cpu/a/cpu.cfs_period_us": "100000"}, 8, 8, "one per core"),
    ],
)
def test_the_tightest_limit_wins(folder, monkeypatch, groups, files, affinity, count, reason):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(affinity)))
    for name, text in {"../../../proc/self/cgroup": groups, **files}.items():
        (path := folder / "sys/fs/cgroup" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    found, why = usable_cores(folder)
    assert found == count and reason in why


def test_a_real_affinity_of_one_cpu_gives_one_worker(project):
    one = {min(os.sched_getaffinity(0))}
    server = project.serve(
        workers=None, env={"WEB_CONCURRENCY": ""}, preexec_fn=lambda: os.sched_setaffinity(0, one)
    )
    server.wait_for_log(r"with 1 worker \(one per core")


def test_web_concurrency_wins_over_the_cores(project):
    project.serve(workers=None, env={"WEB_CONCURRENCY": "3"}).wait_for_log(
        r"3 workers \(from WEB_CONCURRENCY\)"
    )
