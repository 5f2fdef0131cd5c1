import pytest

from supervisor.protocols.asgi import AppError
from supervisor.protocols.response_headers import ResponseRules


def render(headers):
    fields, length, close = ResponseRules().check(headers)
    assert all(line == b"%b: %b\r\n" % (name, value) for name, value, line in fields)
    return b"".join(line for _, _, line in fields), length, close


@pytest.mark.parametrize("value", [b"a\r\nset-cookie: b", b"a\n", b"a\0", "a", None])
def test_a_bad_value_is_refused_under_a_name_that_has_had_a_good_one(value):
    assert render([(b"x-note", b"a")]) == (b"x-note: a\r\n", None, False)
    with pytest.raises(AppError, match="x-note"):
        render([(b"x-note", value)])


def test_each_response_has_its_own_values():
    for number in [1, 2, 2, 1]:
        text = b"%d" % number
        headers = [(b"set-cookie", b"a=" + text), (b"set-cookie", b"b"), (b"content-length", text)]
        assert render(headers) == (b"set-cookie: a=%b\r\nset-cookie: b\r\n" % text, number, False)


def test_a_buffer_that_the_app_changes_is_read_anew():
    value = bytearray(b"a")
    assert render([(bytearray(b"x-note"), value)])[0] == b"x-note: a\r\n"
    value[:] = b"b"
    assert render([(b"x-note", value)])[0] == b"x-note: b\r\n"
