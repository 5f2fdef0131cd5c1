"""A pretend operating system and clock around the lifecycle, which checks its invariants at every action."""

import random
from dataclasses import dataclass

from supervisor.master.lifecycle import actions, events
from supervisor.master.lifecycle.machine import Lifecycle
from supervisor.master.lifecycle.records import TEMPLATE, WORKER, Role
from supervisor.offload.in_master.pool import OFFLOAD, FailJobs, OffloadPolicy
from supervisor.offload.messages import WindDown
from supervisor.settings import Settings


@dataclass
class Process:
    id: int
    release: int
    slot: int | None
    role: Role = TEMPLATE
    state: str = "starting"
    inspected: bool = False
    deadline: float = float("inf")


class World:
    def __init__(self, workers=2, **options):
        self.settings = Settings(app="shop:app", **options)
        self.lifecycle = Lifecycle(self.settings, workers, random.Random(0), [OffloadPolicy()])
        self.now = 0.0
        self.most_workers = workers
        self.processes = {}
        self.history = []
        self.send(events.ReloadAsked())

    @property
    def wanted(self):
        return self.lifecycle.fleet.wanted

    def workers(self, *states):
        everyone = self.processes.values()
        return [each for each in everyone if each.role is WORKER and (not states or each.state in states)]

    def pool(self, *states):
        everyone = self.processes.values()
        return [each for each in everyone if each.role is OFFLOAD and (not states or each.state in states)]

    def done(self, kind):
        return [action for action in self.history if isinstance(action, kind)]

    @property
    def log(self):
        return "\n".join(action.text for action in self.done(actions.Say))

    def send(self, event):
        for action in self.lifecycle.handle(event, self.now):
            assert not self.done(actions.Exit), "nothing follows the exit"
            self.history.append(action)
            self._perform(action)
        slots = [worker.slot for worker in self.workers("serving")]
        assert len(slots) == len(set(slots)), "a slot has one serving worker"
        slots = [(each.release, each.slot) for each in self.pool("serving") if not each.inspected]
        assert len(slots) == len(set(slots)), "a slot of a pool has one serving process"
        self.most_workers = max(self.most_workers, self.wanted)
        assert all(each.slot < (self.settings.offload_processes or self.most_workers) for each in self.pool())

    def _perform(self, action):
        process = self.processes.get(getattr(action, "child", None))
        match action:
            case actions.StartTemplate(child, release):
                self.processes[child] = Process(child, release, None)
            case actions.ForkWorker(child, template, release, slot, role):
                assert (self.processes[template].state, self.processes[template].release) == (
                    "ready",
                    release,
                )
                is_replacement = role is WORKER and any(each.slot == slot for each in self.workers("serving"))
                if self.settings.surge and is_replacement:
                    assert len(self.workers()) < self.wanted + self.settings.surge
                self.processes[child] = Process(child, release, slot, role)
            case actions.SkipReadyPath():
                assert all(each.slot != process.slot for each in self.workers("serving")), "its slot is empty"
            case actions.Promote():
                assert process.state == "ready", "only a ready worker takes traffic"
                process.state = "serving"
            case actions.Retire(_, deadline, stopping):
                if process in self.workers("serving") and not stopping and process.slot < self.wanted:
                    successors = [each for each in self.workers("serving") if each.slot == process.slot]
                    assert len(successors) == 2, "a serving worker retires only once its successor serves"
                assert deadline <= process.deadline
                process.state, process.deadline = "draining", deadline
            case actions.Tell(_, WindDown()):
                assert process.role is OFFLOAD
                assert all(each.release != process.release for each in self.workers("serving"))
            case FailJobs(release):
                assert all(each.release != release for each in self.pool("serving"))
            case actions.Inspect():
                process.inspected = True
            case actions.Kill():
                assert process.state != "serving" or process.inspected or self.lifecycle.stopping
                process.state = "killed"
            case actions.ForgetRelease(release):
                assert all(each.release != release for each in self.processes.values())
            case actions.Exit():
                assert not self.processes, "no process outlives the master"

    def ready(self, process):
        process.state = "ready"
        self.send(events.ChildReady(process.id))

    def fail(self, process, reason="the app raised an exception:\nTraceback"):
        process.state = "failed"
        self.send(events.ChildFailed(process.id, reason))

    def exit(self, process, cause="exit code 0"):
        del self.processes[process.id]
        self.send(events.ChildExited(process.id, cause, cause == "exit code 0"))

    def wait(self, seconds, samples=None):
        self.now += seconds
        self.send(events.Sampled(samples or {}))

    def step(self, finish_draining=True):
        """Let one process do the next thing that a healthy one would. False if none has anything to do."""
        for process in list(self.processes.values()):
            if process.state in ("killed", "failed") or (process.state == "draining" and finish_draining):
                self.exit(process)
            elif process.inspected:
                self.send(events.Inspected(process.id, "stack"))
            elif process.state == "starting":
                self.ready(process)
            else:
                continue
            return True
        return False

    def settle(self, finish_draining=True):
        for _ in range(1000):
            if not self.step(finish_draining):
                return self
        raise AssertionError("the lifecycle does not come to rest")
