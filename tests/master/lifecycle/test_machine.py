"""The lifecycle's policy, on a fake clock."""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from supervisor.master.lifecycle import actions, events
from supervisor.master.lifecycle.events import Sample
from supervisor.offload.in_master.pool import JobsWaiting
from tests.master.lifecycle.world import World


def test_delays_double_up_to_a_limit_and_reset_after_a_stable_run():
    world = World(workers=1).settle()
    delays = []
    for _ in range(9):
        world.exit(world.workers()[0], "exit code 1")
        crashed_at = world.now
        while not world.workers():
            world.wait(0.01)
        delays.append(round(world.now - crashed_at, 1))
        world.settle()
    assert delays == [0, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5]
    world.wait(5)
    world.exit(world.workers()[0], "exit code 1")
    assert world.workers("starting")


def test_no_new_worker_takes_traffic_until_all_are_ready():
    world = World(workers=3).settle()
    world.send(events.ReloadAsked())
    world.step()
    *early, last = world.workers("starting")
    for worker in early:
        world.ready(worker)
    assert [worker.release for worker in world.workers("serving")] == [1, 1, 1]
    world.ready(last)
    assert [worker.release for worker in world.workers("serving")] == [2, 2, 2]


def test_a_crash_during_a_reload_is_refilled_from_the_serving_release():
    world = World().settle()
    world.send(events.ReloadAsked())
    world.exit(world.workers("serving")[0], "signal SIGKILL")
    assert [worker.release for worker in world.workers("starting")] == [1]


def test_a_stop_shortens_the_time_of_a_retiring_worker():
    world = World(workers=1).settle()
    world.send(events.ReloadAsked())
    world.settle(finish_draining=False)
    assert [worker.deadline for worker in world.workers("draining")] == [600]
    world.wait(10)
    world.send(events.StopAsked())
    assert [worker.deadline for worker in world.workers("draining")] == [35, 35]


def test_the_drain_begins_when_the_delay_is_over():
    world = World(drain_delay=3).settle()
    world.send(events.StopAsked())
    world.wait(2.9)
    assert (len(world.workers("serving")), world.lifecycle.ready) == (2, False)
    world.wait(0.1)
    assert len(world.workers("draining")) == 2
    assert world.done(actions.CloseListeners)


def test_workers_born_together_are_recycled_apart_and_within_the_jitter():
    world = World(workers=8, max_requests=1000).settle()
    originals = world.workers()
    limits = {}
    for requests in range(990, 1101):
        world.wait(0.1, {worker.id: Sample(0, requests, None) for worker in originals})
        assert len(world.workers("starting")) <= 1
        world.settle()
        limits |= {worker.id: requests for worker in originals if worker.state != "serving"} | limits
    assert len(limits) == 8
    assert len(set(limits.values())) > 4
    assert min(limits.values()) >= 1000


def test_recycling_waits_while_three_workers_of_the_slot_still_drain():
    world = World(workers=1, max_age=1).settle()
    for _ in range(6):
        world.wait(2, {worker.id: Sample(0, 0, None) for worker in world.workers()})
        world.settle(finish_draining=False)
    assert len(world.workers("draining")) == 3
    assert "is due to be recycled, since it has served for" in world.log


@pytest.mark.parametrize("surge", [None, 1])
def test_streams_cannot_keep_a_worker_that_is_over_its_memory(surge):
    world = World(workers=1, max_memory=100, surge=surge).settle()
    for _ in range(4 if surge is None else 2):
        for memory in (50, 200):
            world.wait(1, {worker.id: Sample(0, 0, memory) for worker in world.workers("serving")})
        world.settle(finish_draining=False)
    first = min(world.workers("draining"), key=lambda each: each.deadline)
    assert first.deadline <= world.now + world.settings.graceful_timeout
    assert "to hold --max-memory, worker 0 of release 1 has 25 s left" in world.log
    world.exit(first)
    assert world.workers("starting")


def test_in_development_a_first_release_that_fails_waits_for_the_next():
    world = World(reload=True)
    world.step()
    world.fail(world.workers()[0])
    assert not world.settle().done(actions.Exit)
    world.send(events.ReloadAsked())
    assert world.settle().done(actions.Started)


class AnyOrder(RuleBasedStateMachine):
    """Whatever happens, in whatever order, the world's invariants hold, and health brings full strength."""

    @initialize(
        workers=st.integers(1, 4),
        surge=st.none() | st.integers(1, 2),
        started=st.booleans(),
        delay=st.booleans(),
        pool=st.sampled_from([{}, {"offload": ("/heavy",)}, {"offload_processes": 2}]),
    )
    def start(self, workers, surge, started, delay, pool):
        self.world = World(workers, surge=surge, max_requests=100, drain_delay=5.0 * delay, **pool)
        if started:
            self.world.settle()

    def pick(self, data, *states):
        found = [each for each in self.world.processes.values() if not states or each.state in states]
        return [data.draw(st.sampled_from(found))] if found else []

    @rule()
    def reload(self):
        self.world.send(events.ReloadAsked())

    @rule(workers=st.integers(1, 5))
    def scale(self, workers):
        self.world.send(events.ScaleAsked(workers))

    @precondition(lambda self: len(self.world.history) > 40)
    @rule(at_once=st.booleans(), quickly=st.booleans())
    def stop(self, at_once, quickly):
        self.world.send(events.StopAsked(at_once, quickly))

    @rule(data=st.data(), count=st.integers(1, 6))
    def leave_jobs_waiting(self, data, count):
        for process in self.pick(data, "serving", "draining"):
            self.world.send(JobsWaiting(process.release, count))

    @rule(data=st.data())
    def become_ready(self, data):
        for process in self.pick(data, "starting"):
            self.world.ready(process)

    @rule(steps=st.integers(1, 6), finish_draining=st.booleans())
    def make_progress(self, steps, finish_draining):
        for _ in range(steps):
            self.world.step(finish_draining)

    @rule(data=st.data())
    def fail_to_start(self, data):
        for process in self.pick(data, "starting"):
            self.world.fail(process)

    @rule(data=st.data())
    def crash(self, data):
        for process in self.pick(data):
            self.world.exit(process, "signal SIGKILL")

    @rule(
        data=st.data(),
        sample=st.sampled_from([Sample(60, 0, None), Sample(400, 0, None), Sample(0, 200, None)]),
    )
    def hang_or_pass_max_requests(self, data, sample):
        for process in self.pick(data):
            self.world.wait(0.1, {process.id: sample})

    @rule(seconds=st.sampled_from([0.1, 6, 130, 700]))
    def pass_time(self, seconds):
        self.world.wait(seconds)

    def teardown(self):
        if not (world := getattr(self, "world", None)):
            return
        for _ in range(3):
            world.settle().wait(6)
        if not world.settle().lifecycle.stopping:
            release = world.lifecycle.fleet.current.number
            expected = [(slot, release, "serving") for slot in range(world.wanted)]
            assert sorted((each.slot, each.release, each.state) for each in world.workers()) == expected
            world.send(JobsWaiting(release, 9))
            pool = world.settle().pool()
            assert len(pool) >= (world.settings.offload_processes or world.wanted)
            assert {(each.release, each.state) for each in pool} == {(release, "serving")}
            assert len(world.processes) == world.wanted + len(pool) + 1
            assert len(world.lifecycle.fleet.releases) == 1
            world.send(events.StopAsked())
            world.wait(6)
        assert len(world.settle().done(actions.Exit)) == 1


TestAnyOrder = AnyOrder.TestCase
TestAnyOrder.settings = settings(max_examples=150, stateful_step_count=40)
