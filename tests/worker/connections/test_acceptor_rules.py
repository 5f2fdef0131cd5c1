"""The acceptor's rules, on a real scoreboard, with time and connections in the test's hands."""

import errno
import os
from types import SimpleNamespace

import pytest

from supervisor.ipc.scoreboard import ABSENT, Row, Scoreboard
from supervisor.protocols.site import in_ticks
from supervisor.worker.connections.acceptor import Acceptor
from supervisor.worker.connections.intake import Source


class Loop:
    def __init__(self):
        self.readers = {}
        self.timers = []

    def add_reader(self, descriptor, callback, *arguments):
        self.readers[descriptor] = lambda: callback(*arguments)

    def remove_reader(self, descriptor):
        del self.readers[descriptor]

    def call_later(self, delay, callback, *arguments):
        timer = SimpleNamespace(delay=delay, run=lambda: callback(*arguments))
        timer.cancel = lambda: setattr(timer, "run", None)
        self.timers.append(timer)
        return timer

    @property
    def pending(self):
        return [each for each in self.timers if each.run]

    def run_timer(self):
        [timer] = self.pending
        self.timers.clear()
        timer.run()


class Queue:
    """Stands for a socket. Each item is a connection, or the number of the error that taking it meets."""

    def __init__(self, descriptor, row):
        self.items = []
        self._descriptor = descriptor
        self._row = row

    def fileno(self):
        return self._descriptor

    def take(self):
        if number := self.items.pop(0) if self.items else errno.EAGAIN:
            raise OSError(number, os.strerror(number))
        self._row.connection_opened()


class Worker:
    """The worker in row 0 runs the acceptor. The test plays its peers, through `rows`."""

    def __init__(self, board, loads):
        board.extent = len(loads)
        self.board = board
        self.rows = [Row(board, index) for index in range(len(loads))]
        for row, load in zip(self.rows, loads, strict=True):
            row.set_accepting(load != ABSENT)
            for _ in range(load % ABSENT):
                row.connection_opened()
        self.row = self.rows[0]
        self.loop = Loop()
        self.woken = []
        self.has_room = True
        self.listener, self.moved = Queue(1, self.row), Queue(2, self.row)
        sources = [
            Source(self.listener, self.listener.take),
            Source(self.moved, self.moved.take, lambda: len(self.moved.items)),
        ]
        intake = SimpleNamespace(sources=sources, has_room=lambda: self.has_room)
        self.acceptor = Acceptor(self.loop, self.row, intake, self.woken.append)
        self.acceptor.start()

    @property
    def watches(self):
        shown = bool(self.board.watching[0])
        assert len(self.loop.readers) == 2 * shown
        return shown

    def offer(self, count=1, *, queue=None, after=()):
        """Make a queue readable once, and return how many connections the worker took."""
        queue = queue or self.listener
        queue.items = [*after, *[None] * count]
        before = self.row.connections
        self.loop.readers[queue.fileno()]()
        return self.row.connections - before

    def let_watch(self, *rows):
        for row in rows:
            self.board.watching[row] = True

    def rounds_until_it_watches(self):
        for rounds in range(100):
            if self.watches:
                return rounds
            self.loop.run_timer()
        return None

    def tick_after_closing(self, count):
        for _ in range(count):
            self.row.connection_opened()
            self.row.connection_closed()
        self.acceptor.tick()


@pytest.fixture
def among():
    """Makes a worker from its own load and those of its peers."""

    def make(*loads):
        descriptor = Scoreboard.create_file()
        try:
            return Worker(Scoreboard(descriptor), loads)
        finally:
            os.close(descriptor)

    return make


@pytest.mark.parametrize(
    ("loads", "taken"),
    [((0, 0), 1), ((2, 9, 5), 4), ((160, 160), 11), ((0, 500), 64), ((7,), 64), ((7, ABSENT), 64)],
    ids=["level", "below", "a sixteenth more", "far below", "alone", "the peer takes none"],
)
def test_a_turn_ends_just_above_the_least_loaded_peer_or_with_a_full_batch(among, loads, taken):
    worker = among(*loads)
    assert worker.offer(100) == taken
    assert not worker.acceptor.may_be_uneven


def test_a_worker_above_the_least_loaded_one_wakes_it_and_steps_back(among):
    worker = among(3, 9, 2, 3)
    assert worker.offer() == 0
    assert (worker.woken, worker.watches) == ([2], False)


def test_each_turn_is_an_answer_to_whoever_waits_for_one(among):
    worker = among(3, 0)
    worker.offer()
    assert worker.board.heartbeat(0) == 1


@pytest.mark.parametrize("answer", [Row.beat, lambda row: row.set_accepting(False)], ids=["beats", "leaves"])
def test_it_watches_again_once_the_peer_answers_or_leaves(among, answer):
    worker = among(3, 0)
    worker.offer()
    answer(worker.rows[1])
    assert worker.rounds_until_it_watches() == 1
    assert worker.acceptor.all_peers_answer


@pytest.mark.parametrize(("in_flight", "rounds"), [(1, 3), (0, 10)], ids=["busy", "free"])
def test_it_goes_ahead_without_an_answer_and_sooner_if_the_peer_is_busy(among, in_flight, rounds):
    worker = among(3, 0)
    worker.rows[1].requests_started(in_flight)
    worker.offer()
    assert worker.rounds_until_it_watches() == rounds
    assert worker.offer(5) == 5
    assert worker.woken == [1]
    assert worker.acceptor.may_be_uneven
    assert not worker.acceptor.all_peers_answer


def test_a_silent_peer_counts_again_from_its_next_heartbeat(among):
    worker = among(3, 0)
    worker.offer()
    worker.rounds_until_it_watches()
    worker.rows[1].beat()
    assert worker.acceptor.all_peers_answer
    assert (worker.offer(), worker.woken) == (0, [1, 1])


def test_a_worker_that_is_woken_stops_waiting_for_an_answer(among):
    worker = among(3, 0)
    worker.offer()
    worker.acceptor.watch()
    assert (worker.watches, worker.loop.pending) == (True, [])


def test_a_stopped_worker_shows_no_load_and_cannot_be_woken(among):
    worker = among(3, 0)
    worker.offer()
    worker.acceptor.stop()
    worker.acceptor.watch()
    assert (worker.watches, worker.loop.pending, worker.board.loads[0]) == (False, [], ABSENT)


def test_it_rests_while_two_others_watch_and_until_they_fall_silent(among):
    worker = among(0, 0, 0)
    worker.let_watch(1, 2)
    assert (worker.offer(), worker.watches) == (1, False)
    for row in (1, 2):
        worker.rows[row].beat()
        worker.loop.run_timer()
        assert not worker.watches
    assert worker.rounds_until_it_watches() == 1
    assert worker.woken == []


def test_a_rest_ends_when_a_watcher_takes_up_a_request(among):
    worker = among(0, 0, 0)
    worker.let_watch(1, 2)
    worker.offer()
    worker.rows[1].beat()
    worker.rows[1].requests_started(1)
    assert worker.rounds_until_it_watches() == 1


def test_a_rest_is_longer_among_more_workers(among):
    def rest(count):
        worker = among(*[0] * count)
        worker.let_watch(1, 2)
        worker.offer()
        return worker.loop.pending[0].delay

    assert rest(12) == pytest.approx(4 * rest(3))


def test_after_an_answer_it_rests_if_two_others_watch(among):
    worker = among(3, 0, 0)
    worker.offer()
    worker.let_watch(1, 2)
    worker.rows[1].beat()
    worker.loop.run_timer()
    assert not worker.watches


def test_one_free_watcher_is_too_few_to_rest_and_enough_to_need_no_help(among):
    worker = among(0, 0, 0, 0)
    worker.let_watch(1, 2)
    worker.rows[2].requests_started(1)
    assert (worker.offer(), worker.watches, worker.woken) == (1, True, [])


def test_a_silent_peer_is_no_watcher_to_rely_on(among):
    worker = among(3, 0, 3)
    worker.let_watch(1, 2)
    worker.offer()
    worker.rounds_until_it_watches()
    assert (worker.offer(), worker.watches) == (1, True)


@pytest.mark.parametrize(("workers", "ticks"), [(3, 1), (20, 5)])
def test_a_resting_worker_gets_its_turn_to_watch(among, workers, ticks):
    worker = among(*[0] * workers)
    worker.let_watch(1, 2)
    worker.offer()
    for _ in range(ticks):
        assert not worker.watches
        worker.acceptor.tick()
    assert worker.watches


def test_with_no_free_watcher_it_wakes_the_least_loaded_of_those_that_rest(among):
    worker = among(0, 5, 8, 7)
    worker.let_watch(1)
    worker.rows[1].requests_started(1)
    assert (worker.offer(), worker.watches, worker.woken) == (1, True, [3])


def test_it_calls_the_same_peer_for_help_again_only_after_an_answer(among):
    worker = among(0, 5, 8)
    worker.offer()
    worker.offer()
    assert worker.woken == [1]
    worker.rows[1].beat()
    worker.offer()
    assert worker.woken == [1, 1]


@pytest.mark.parametrize(
    ("loads", "count"),
    [((0, 5, 5), 0), ((0, ABSENT, ABSENT), 1), ((0, 5), 1)],
    ids=["it took nothing", "nobody accepts", "two workers never rest"],
)
def test_it_calls_for_no_help_in_vain(among, loads, count):
    worker = among(*loads)
    worker.offer(count)
    assert worker.woken == []


@pytest.mark.parametrize(
    ("loads", "waiting", "taken"),
    [
        ((0, 0, 0), 30, 10),
        ((6, 0, 3), 30, 7),
        ((0, 0, ABSENT), 30, 15),
        ((0, 0, 0), 1, 1),
        ((20, 0, 0), 30, 0),
        ((0, 0), 200, 64),
    ],
    ids=["level", "ahead", "a peer takes none", "fewer than workers", "over its part", "a full batch"],
)
def test_it_takes_its_whole_part_of_moved_connections_in_one_turn(among, loads, waiting, taken):
    worker = among(*loads)
    assert worker.offer(waiting, queue=worker.moved) == taken


@pytest.mark.parametrize(("closes", "slack"), [(0, 0), (128, 0), (138, 10), (1000, 32)])
def test_a_high_turnover_lets_it_take_more_than_its_share(among, closes, slack):
    worker = among(0, 0)
    worker.tick_after_closing(closes)
    assert worker.offer(100) == 1 + slack
    assert worker.acceptor.may_be_uneven == bool(slack)


def test_the_slack_fades_with_the_turnover(among):
    worker = among(0, 0)
    worker.tick_after_closing(280)
    for slack in (32, 12, 0):
        assert worker.acceptor.churn_slack == slack
        worker.acceptor.tick()


def test_moved_connections_get_no_slack_since_they_stay(among):
    worker = among(0, 0)
    worker.tick_after_closing(1000)
    assert worker.offer(10, queue=worker.moved) == 5


def test_a_worker_that_joins_may_leave_the_others_uneven(among):
    worker = among(3, 0)
    worker.acceptor.tick()
    assert not worker.acceptor.may_be_uneven
    worker.board.last_join[0] += 1
    worker.acceptor.tick()
    assert worker.acceptor.may_be_uneven


def test_the_error_of_one_connection_does_not_end_the_turn(among):
    worker = among(0)
    assert (worker.offer(2, after=[errno.ECONNABORTED]), worker.watches) == (2, True)


@pytest.mark.parametrize("error", [errno.EMFILE, errno.ENFILE, errno.ENOMEM], ids=errno.errorcode.get)
def test_it_pauses_when_descriptors_run_out_until_a_tick_finds_room(among, error):
    worker = among(0)
    worker.has_room = False
    assert worker.offer(5, after=[None, error]) == 1
    worker.acceptor.watch()
    worker.acceptor.tick()
    assert (worker.watches, worker.board.loads[0]) == (False, ABSENT)
    worker.has_room = True
    worker.acceptor.tick()
    assert (worker.watches, worker.board.loads[0]) == (True, 1)


def test_room_does_not_bring_back_a_worker_that_stopped_while_paused(among):
    worker = among(0)
    worker.offer(after=[errno.EMFILE])
    worker.acceptor.stop()
    worker.acceptor.tick()
    assert (worker.watches, worker.board.loads[0]) == (False, ABSENT)


def test_pauses_are_logged_once_in_thirty_seconds(among, caplog):
    worker = among(4)
    for _ in range(in_ticks(30)):
        worker.offer(after=[errno.EMFILE])
        worker.acceptor.tick()
    assert caplog.text.count("Accepting is paused at 4 connections") == 1
    worker.offer(after=[errno.EMFILE])
    assert caplog.text.count("Accepting is paused at 4 connections") == 2
