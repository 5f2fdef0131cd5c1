"""What the commands and the master say to each other over the control socket."""

from typing import Any

from supervisor.ipc.framing import Message


class AskStatus(Message):
    pass


class AskStacks(Message):
    pass


class Reload(Message):
    pass


class Scale(Message):
    workers: int


class Stop(Message):
    pass


class StatusReport(Message):
    status: dict[str, Any]
    """The fields of the core, and a section from each feature."""


class Progress(Message):
    text: str


class Outcome(Message):
    """Ends the answer to every request except AskStatus."""

    ok: bool
    text: str


ControlRequest = AskStatus | AskStacks | Reload | Scale | Stop
ControlReply = StatusReport | Progress | Outcome
