"""What the commands and the master say to each other over the control socket."""

from supervisor.cluster.messages import ClusterReply, ClusterRequest
from supervisor.ipc.framing import Message
from supervisor.ipc.status import Status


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
    status: Status


class Progress(Message):
    text: str


class Outcome(Message):
    """Ends the answer to every request except AskStatus."""

    ok: bool
    text: str


ControlRequest = AskStatus | AskStacks | Reload | Scale | Stop | ClusterRequest
ControlReply = StatusReport | Progress | Outcome | ClusterReply
