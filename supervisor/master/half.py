"""Where a feature meets the master."""

from typing import TYPE_CHECKING, Any

# The logs need this file before the first template starts, and these would delay that.
if TYPE_CHECKING:
    from supervisor.ipc.channel import Channel
    from supervisor.ipc.status import WorkerStatus
    from supervisor.master.child import ChildProcess
    from supervisor.master.lifecycle.actions import Action
    from supervisor.master.lifecycle.events import LifecycleEvent


class MasterHalf:
    """The part of a feature that runs in the master. It overrides the methods that it needs."""

    def on_child(self, child: ChildProcess) -> None:
        """A child is being started. Listen on its channel here."""

    def on_client(self, channel: Channel) -> None:
        """A client has connected to the control socket."""

    def on_gone(self, channel: Channel) -> None:
        """The child at the other end has exited, or the client has left."""

    def descriptors(self, child: ChildProcess) -> dict[str, int]:
        """What a forked child gets a copy of, by name."""
        return {}

    def observe(self, event: LifecycleEvent) -> None:
        """Called before the lifecycle sees the event."""

    def perform(self, action: Action, child: ChildProcess | None) -> None:
        """Called before the core carries out the action. `child` is the one that the action names."""

    def add_status(self, status: dict[str, Any]) -> None:
        """Add this feature's fields to the server's status."""

    def add_child_status(self, child: ChildProcess, status: WorkerStatus) -> None:
        """Fill in what this feature knows of one child."""
