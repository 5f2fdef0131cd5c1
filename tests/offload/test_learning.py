"""The rules by which --offload auto moves a route to the pool and back."""

import logging

import pytest

from supervisor.observe.stalls.messages import Stall
from supervisor.offload.in_master.learning import RouteLearner

RULE = "GET /{id}"
OTHER_RULE = "POST /{id}"
HEALTH = "GET /health"


def stall(route=RULE, request="GET /7"):
    return Stall(0.25, "shop.py:3 in build", request, route)


def block(learner, route=RULE, worker=1, now=0):
    return learner.blocked(stall(route), worker, now)


def teach(learner, route=RULE):
    return [block(learner, route) for _ in range(3)] == [False, False, True]


def run(learner, count):
    for _ in range(count):
        assert not learner.ran_in_pool(RULE, RULE)


def runs_until_it_returns(learner):
    return next(count for count in range(1, 1000) if learner.ran_in_pool(RULE, RULE))


@pytest.fixture
def learner():
    return RouteLearner()


@pytest.fixture
def taught(learner):
    assert teach(learner)
    return learner


def test_a_route_leaves_at_its_third_block_and_the_log_says_why(learner, caplog):
    caplog.set_level(logging.INFO, "supervisor")
    assert teach(learner)
    assert not block(learner)
    assert learner.rules == [RULE]
    assert caplog.messages == [
        "Offloading GET /{id}: it blocked the event loop 3 times, last for 250 ms at shop.py:3 in build"
    ]


def test_each_route_has_its_own_count(learner):
    assert not any(block(learner, route) for route in [RULE, OTHER_RULE] * 2)


def test_a_stall_without_a_route_teaches_nothing(learner):
    assert not any(block(learner, None) for _ in range(5))
    assert learner.rules == []


def test_once_in_each_worker_does_not_count(learner):
    assert not any(block(learner, worker=each) for each in range(10))
    assert block(learner, worker=4)


def test_blocks_in_other_workers_count_towards_the_three(learner):
    assert [block(learner, worker=each) for each in (1, 2, 1)] == [False, False, True]


@pytest.mark.parametrize(("third", "leaves"), [(600, True), (601, False)])
def test_the_blocks_must_fall_within_ten_minutes(learner, third, leaves):
    assert [block(learner, now=each) for each in (0, 300, third)] == [False, False, leaves]


def test_the_window_slides(learner):
    assert [block(learner, now=each) for each in (0, 400, 800, 900)] == [False, False, False, True]


def test_a_route_returns_after_a_hundred_quiet_runs_and_starts_afresh(taught, caplog):
    caplog.set_level(logging.INFO, "supervisor")
    assert runs_until_it_returns(taught) == 101
    assert taught.rules == []
    assert "GET /{id} returns to the workers" in caplog.text
    assert teach(taught)


@pytest.mark.parametrize(("quiet", "left"), [(80, 71), (10, 101)])
def test_a_block_in_the_pool_undoes_up_to_fifty_quiet_runs(taught, quiet, left):
    run(taught, quiet)
    taught.blocked_in_pool(stall())
    assert runs_until_it_returns(taught) == left


def test_a_block_in_a_worker_undoes_all_quiet_runs(taught):
    run(taught, 100)
    assert not block(taught)
    assert runs_until_it_returns(taught) == 101


def test_the_pool_cannot_teach_a_route(learner):
    for _ in range(5):
        learner.blocked_in_pool(stall())
        assert not learner.ran_in_pool(RULE, HEALTH)
    assert (learner.rules, learner.exempt) == ([], [])


def test_a_path_that_a_rule_matched_by_accident_is_exempt_after_one_run(taught):
    assert [taught.ran_in_pool(RULE, HEALTH) for _ in range(2)] == [True, False]
    assert (taught.rules, taught.exempt) == ([RULE], [HEALTH])


def test_a_route_with_parameters_is_never_exempt(taught):
    assert not taught.ran_in_pool(RULE, "GET /{id}.json")
    assert taught.exempt == []


def test_runs_of_other_routes_do_not_bring_a_rule_back(taught):
    for route in [HEALTH, "GET /{id}.json"] * 101:
        taught.ran_in_pool(RULE, route)
    assert runs_until_it_returns(taught) == 101


def test_a_rule_that_returns_takes_along_only_its_own_exemptions(taught):
    teach(taught, OTHER_RULE)
    taught.ran_in_pool(RULE, HEALTH)
    taught.ran_in_pool(OTHER_RULE, "POST /login")
    runs_until_it_returns(taught)
    assert (taught.rules, taught.exempt) == ([OTHER_RULE], ["POST /login"])


def test_an_exempt_path_that_blocks_ends_its_rules_exemptions_until_the_rule_returns(taught):
    for name in ("ann", "bob"):
        taught.ran_in_pool(RULE, f"GET /{name}")
    assert taught.blocked(stall(request="GET /ann"), 1, 0)
    assert taught.exempt == []
    # Every path now counts as a run of the rule itself.
    assert [taught.ran_in_pool(RULE, "GET /bob") for _ in range(101)] == [False] * 100 + [True]
    assert taught.rules == []
    teach(taught)
    taught.ran_in_pool(RULE, HEALTH)
    assert taught.exempt == [HEALTH]


def test_at_most_200_routes_are_learned_and_one_that_returns_makes_room(taught):
    assert all(teach(taught, f"GET /page{number}") for number in range(199))
    assert not teach(taught, OTHER_RULE)
    assert len(taught.rules) == 200
    runs_until_it_returns(taught)
    assert block(taught, OTHER_RULE)


def test_the_newest_200_exemptions_are_kept(taught):
    paths = [f"GET /page{number}" for number in range(201)]
    assert all(taught.ran_in_pool(RULE, each) for each in paths)
    assert taught.exempt == paths[1:]


@pytest.mark.parametrize(("others", "is_remembered"), [(999, True), (1000, False)])
def test_the_1000_routes_that_blocked_last_are_remembered(learner, others, is_remembered):
    block(learner)
    block(learner, OTHER_RULE)
    block(learner)
    for number in range(others):
        block(learner, f"GET /page{number}")
    assert block(learner) == is_remembered


@pytest.mark.parametrize(("workers", "is_remembered"), [(63, True), (64, False)])
def test_the_last_64_blocks_of_a_route_are_remembered(learner, workers, is_remembered):
    for each in range(workers):
        block(learner, worker=each)
    assert block(learner, worker=0) == is_remembered
