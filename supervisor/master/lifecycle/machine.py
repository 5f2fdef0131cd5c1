"""Applies each event to the fleet, then reconciles."""

import logging
import math
import random
from collections.abc import Sequence

from supervisor.ipc.messages import StopAhead
from supervisor.master.lifecycle import actions, events, recycling
from supervisor.master.lifecycle.fleet import Fleet, PoolPolicy
from supervisor.master.lifecycle.reconcile import forget_ended_releases, reconcile, tend_releases
from supervisor.master.lifecycle.records import WORKER, Child, State
from supervisor.settings import Settings


class Lifecycle:
    def __init__(
        self, settings: Settings, workers: int, rng: random.Random, pools: Sequence[PoolPolicy]
    ) -> None:
        self.fleet = Fleet(settings, workers, rng, pools)
        self._stop_at = math.inf
        self._is_quitting = False
        self._listening = True
        self._exited = False
        self._fatal: str | None = None
        self._last_told = ""

    @property
    def stopping(self) -> bool:
        return self._stop_at < math.inf

    @property
    def phase(self) -> str:
        if self.stopping:
            return "stopping"
        if self.fleet.current is None:
            return "starting"
        return "reloading" if self.fleet.candidate else "serving"

    @property
    def state(self) -> str:
        """The phase, unless that would claim that a server without a serving worker serves."""
        return "down" if self.phase in ("serving", "reloading") and not self.ready else self.phase

    @property
    def ready(self) -> bool:
        return self.phase in ("serving", "reloading") and bool(self.fleet.workers(State.SERVING))

    @property
    def at_strength(self) -> bool:
        return len(self.fleet.workers(State.SERVING)) == self.fleet.wanted

    def handle(self, event: events.LifecycleEvent, now: float) -> list[actions.Action]:
        fleet = self.fleet
        fleet.now = now
        if not self._exited:
            self._apply(event)
            for pool in fleet.pools:
                pool.apply(fleet, event)
            self._enforce_deadlines()
            if now < self._stop_at:
                reconcile(fleet)
                if self.stopping:
                    self._announce_stop()
            else:
                self._wind_down()
            forget_ended_releases(fleet)
            if now >= self._stop_at and not fleet.children:
                self._exited = True
                fleet.actions.append(actions.Exit(self._fatal))
        taken, fleet.actions = fleet.actions, []
        return taken

    def _apply(self, event: events.LifecycleEvent) -> None:
        fleet = self.fleet
        child = fleet.children.get(getattr(event, "child", 0))
        match event:
            case events.ReloadAsked(settings):
                self._reload(settings or fleet.settings)
            case events.ScaleAsked(workers) if not self.stopping and workers != fleet.wanted:
                fleet.say(f"scaling from {fleet.wanted} to {workers} workers")
                fleet.wanted = workers
            case events.StopAsked(at_once, quickly):
                self._stop(at_once, quickly)
            case events.Sampled(samples):
                for worker in fleet.children.values():
                    if worker.state not in (State.STARTING, State.ENDING) and worker.id in samples:
                        self._judge(worker, samples[worker.id])
            case events.ChildReady(_, changed_code, has_lifespan) if child and child.state is State.STARTING:
                child.release.has_lifespan |= has_lifespan
                self._note_ready(child, changed_code)
            case events.LeaveAsked() if child and child.slot:
                child.recycle_reason = child.recycle_reason or "it was sent SIGTERM"
            case events.ChildFailed(_, reason) if child:
                self._lose(child, reason, in_own_words=True)
                if child.state is not State.ENDING:
                    fleet.enter(child, State.ENDING, fleet.now + self.fleet.settings.shutdown_timeout)
            case events.Inspected(_, report) if child and child.kill_reason:
                self._lose(child, f"killed because {child.kill_reason}\n{report}".rstrip())
                fleet.kill(child)
            case events.ChildExited(_, cause, is_clean) if child:
                if child.state is not State.DRAINING or not is_clean:
                    self._lose(child, cause)
                fleet.enter(child, State.ENDING)
                del fleet.children[child.id]

    def _reload(self, settings: Settings) -> None:
        fleet = self.fleet
        if self.stopping:
            fleet.actions.append(actions.ReloadEnded(False, "the server is stopping"))
            return
        # A newer release takes the place of one that is still coming up, which may never do so.
        superseded, fleet.candidate = fleet.candidate, fleet.new_release(settings)
        if fleet.candidate.number > 1:
            instead = f" in place of release {superseded.number}" if superseded else ""
            fleet.say(f"starting release {fleet.candidate.number}{instead}")

    def _note_ready(self, child: Child, changed_code: str | None) -> None:
        fleet = self.fleet
        if child.kill_reason:
            return
        fleet.enter(child, State.READY)
        if child.role is not WORKER:
            child.release.start_failed = False
        child.changed_code = changed_code
        if changed_code and child.release is fleet.current:
            fleet.say(
                f"{child} loaded code that changed after its release began ({changed_code}): reload to bring "
                "all workers in line; --preload or a release symlink would pin the code",
                logging.WARNING,
            )
        elif child.role is WORKER and fleet.current and child.release is fleet.candidate:
            count = sum(each.release is child.release for each in fleet.workers(State.READY, State.SERVING))
            fleet.say(f"{child} is ready ({count} of {fleet.wanted})")

    def _judge(self, worker: Child, sample: events.Sample) -> None:
        settings = self.fleet.settings
        limit = worker.role.hang_timeout(settings)
        if limit and sample.blocked_for >= limit:
            self.fleet.kill_after_inspection(worker, f"{worker.role.hang_text} for {limit:g} s")
        if settings.max_memory and sample.private_memory and worker.memory_limit is None:
            if warning := recycling.set_memory_limit(worker, sample.private_memory, settings.max_memory):
                self.fleet.say(warning, logging.WARNING)
        if worker.state is State.SERVING:
            recycling.inspect(worker, sample, settings, self.fleet.now)

    def _enforce_deadlines(self) -> None:
        for child in self.fleet.children.values():
            if child.deadline > self.fleet.now:
                continue
            if child.state is State.STARTING:
                self.fleet.kill_after_inspection(
                    child, f"it was not ready within {child.release.settings.startup_timeout:g} s"
                )
            elif child.state is State.DRAINING:
                late = self.fleet.settings.shutdown_timeout
                self.fleet.kill_after_inspection(
                    child, f"it had not exited {late:g} s after its drain deadline"
                )
            else:
                self.fleet.kill(child)

    def _lose(self, child: Child, cause: str, in_own_words: bool = False) -> None:
        """A child is gone, or as good as gone, when it should not be."""
        fleet = self.fleet
        if child.state is State.ENDING:
            return
        if child.state is State.DRAINING:
            if not self._fatal and (child.has_served or child.kill_reason):
                fleet.say(f"{child} ended while draining: {cause}", logging.WARNING)
        elif child.release is fleet.candidate and child.role.is_essential:
            self._fail_candidate(child, cause, in_own_words)
        else:
            self._schedule_retry(child, cause)

    def _fail_candidate(self, child: Child, cause: str, in_own_words: bool) -> None:
        fleet = self.fleet
        fleet.candidate = None
        text = f"{child} failed: {cause}"
        if fleet.current:
            text = f"Release {fleet.current.number} keeps serving, because {text}"
        elif self.fleet.settings.reload:
            text = f"Waiting for the next save, because {text}"
        else:
            self._fatal = cause if in_own_words else text
            self._stop_at = fleet.now
        if not self._fatal:
            fleet.say(text, logging.ERROR)
        fleet.actions.append(actions.ReloadEnded(False, text))

    def _schedule_retry(self, child: Child, cause: str) -> None:
        fleet = self.fleet
        was_up = child.state is not State.STARTING
        backoff = child.slot.backoff if child.slot else child.release.backoff
        delay = backoff.fail(fleet.now, was_up and fleet.now - child.since >= child.role.stable_after)
        headline, _, details = cause.partition("\n")
        if child.slot and child.state is State.SERVING:
            child.slot.restarts += 1
        if child.slot:
            child.slot.last_exit = headline.rstrip(":")
        if not was_up:
            if child.role is not WORKER:
                child.release.start_failed = True
            if child.role.is_essential:
                fleet.actions.append(actions.RefillFailed(f"{child} did not start: {cause}"))
            # A crash loop gives its traceback once, not once per worker and try.
            details, self._last_told = ("" if details == self._last_told else details), details
        when = f"in {delay:g} s" if delay else "now"
        text = f"{child} {'died' if was_up else 'did not start'}: {headline.rstrip(':')}; replacing it {when}"
        fleet.say(f"{text}\n{details}".rstrip(), logging.ERROR)

    def _stop(self, at_once: bool, quickly: bool) -> None:
        fleet = self.fleet
        if fleet.candidate:
            fleet.candidate = None
            fleet.actions.append(actions.ReloadEnded(False, "the server is stopping"))
        if at_once:
            fleet.say("stopping at once")
            self._stop_at = fleet.now
            for child in fleet.children.values():
                fleet.kill(child)
        elif quickly:
            fleet.say("stopping quickly, without waiting for work in progress")
            self._stop_at = min(self._stop_at, fleet.now)
            self._is_quitting = True
        elif not self.stopping:
            delay = self.fleet.settings.drain_delay if fleet.current else 0
            fleet.say(f"stopping after {delay:g} s more of service" if delay else "stopping")
            self._stop_at = fleet.now + delay

    def _announce_stop(self) -> None:
        for worker in self.fleet.workers(State.SERVING, State.DRAINING):
            if worker.has_served and not worker.warned_of_drain:
                worker.warned_of_drain = True
                self.fleet.actions.append(actions.Tell(worker.id, StopAhead()))

    def _wind_down(self) -> None:
        fleet = self.fleet
        if self._listening:
            self._listening = False
            fleet.actions.append(actions.CloseListeners())
        for worker in fleet.workers():
            fleet.retire(worker, 0 if self._is_quitting else fleet.settings.graceful_timeout, stopping=True)
        tend_releases(fleet, set())
