"""Log lines on their way from a child to the master."""

from supervisor.ipc.framing import Message


class Log(Message):
    text: str


class Access(Message):
    lines: str
