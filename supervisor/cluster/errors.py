"""What `supervisor.cluster` raises."""

from supervisor.cluster.messages import Reason


class ClusterError(Exception):
    """Base of the errors below."""


class NotAttached(ClusterError, RuntimeError):
    """This process, or this point in its life, has no shared state."""


class UnsupportedValue(ClusterError, TypeError):
    """The value would not come back as it went in."""


class WrongType(ClusterError, TypeError):
    """The stored value is not of the type that the call needs."""


class LimitExceeded(ClusterError, ValueError):
    """Something is too large, or there are too many of it. Nothing was changed."""


class StoreFull(ClusterError):
    """There is no memory left for this write. Nothing was changed."""


class WaitTimeout(ClusterError, TimeoutError):
    """A lock, a `once` or a worker's reply did not come in time."""


class LeaseLost(ClusterError):
    """A lock ended while it was held, so someone else may have held it too."""


class SubscriberOverflow(ClusterError):
    """A subscriber fell too far behind. It got every message up to this point."""


class OnceFailed(ClusterError):
    """The worker that ran a `once` failed or died."""


class AskFailed(ClusterError):
    """The worker does not answer to that name, went away, or its handler raised."""


class Unavailable(ClusterError):
    """The back end cannot be reached. Unless this is an OutcomeUnknown, nothing was changed."""


class OutcomeUnknown(Unavailable):
    """The request was sent and no reply came. It may have taken effect, and is not repeated."""


BY_REASON: dict[Reason, type[ClusterError]] = {
    "full": StoreFull,
    "limit": LimitExceeded,
    "type": WrongType,
    "overflow": SubscriberOverflow,
    "lost": LeaseLost,
    "unavailable": Unavailable,
    "unknown": OutcomeUnknown,
}


def describe(error: BaseException) -> str:
    """A short text for another worker, which can be sent whatever the error holds."""
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    return text.encode(errors="backslashreplace").decode()[:1000]
