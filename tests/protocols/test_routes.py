import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.protocols.routes import Rules, route_of


@pytest.mark.parametrize(
    ("path", "parameters", "route"),
    [
        ("/users/7/report", [], "/users/{id}/report"),
        ("/v1/files/b7e23ec2-9c1d", [], "/v1/files/{id}"),
        ("/users/alice/", ["alice"], "/users/{id}/"),
        ("/files/7/a/b.txt", ["a/b.txt"], "/files/{id}/*"),
        ("/a'; rm/\x1b[0m/*", [], "/{id}/{id}/{id}"),
    ],
)
def test_what_varies_is_taken_out_of_a_route(path, parameters, route):
    assert route_of("GET", path, dict(enumerate(parameters))) == f"GET {route}"


@pytest.mark.parametrize(
    ("rule", "request_line", "matches"),
    [
        ("/reports/*", "POST /reports/a/b", True),
        ("/reports/*", "GET /reports", False),
        ("/reports", "GET /reports/a", False),
        ("GET /users/{id}/report", "GET /users/7/report", True),
        ("GET /users/{id}/report", "GET /users/7/8/report", False),
        ("GET /users/{id}/report", "PUT /users/7/report", False),
        ("/*/export/*.csv", "GET /a/b/export/c.d.csv", True),
        ("/a/{n:int}/{rest:path}", "GET /a/1/b/c", True),
        ("/a.b", "GET /aXb", False),
        ("/*a*a*a*a*a*b", "GET /" + "a" * 10_000, False),
    ],
    ids=lambda value: str(value)[:30],
)
def test_rules_match_whole_paths(rule, request_line, matches):
    assert Rules(["/other", rule]).find(*request_line.split()) == (rule if matches else None)


@given(st.lists(st.text(max_size=5), max_size=40))
def test_a_route_is_a_rule_that_matches_its_own_request(segments):
    path = "/" + "/".join(segments)
    assert Rules([route := route_of("GET", path, {})]).find("GET", path) == route
