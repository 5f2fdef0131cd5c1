"""The states of an HTTP/1 connection, and which may follow which.

Two facts about the socket can change in any state, so they are kept apart: whether output waits for room,
and whether the client has closed its sending side.
"""

from enum import Enum


class ConnectionState(Enum):
    IDLE = "between two requests, with no input held"
    HEAD = "holds input for the next request, which has not begun"
    BODY = "the app has a request whose body is still arriving"
    RESPONDING = "the request has arrived in full, and the response has not left"
    DISCARDING = "the response has left, and the rest of the request's body is dropped"
    UPGRADED = "a WebSocket has taken over the transport"
    CLOSING = "nothing more is written or read as HTTP"


# A global is several times faster to read than a member of an enum.
IDLE, HEAD, BODY, RESPONDING, DISCARDING, UPGRADED, CLOSING = ConnectionState

# The tests check every change of state against this. A check at run time would slow each request.
TRANSITIONS = {
    IDLE: {HEAD, BODY, RESPONDING, CLOSING},
    HEAD: {IDLE, BODY, RESPONDING, CLOSING},
    BODY: {RESPONDING, DISCARDING, CLOSING},
    RESPONDING: {IDLE, HEAD, UPGRADED, CLOSING},
    DISCARDING: {IDLE, CLOSING},
    UPGRADED: set(),
    CLOSING: set(),
}
