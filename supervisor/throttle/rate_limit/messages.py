"""The request that counts against a limit. It travels with those of `supervisor.cluster`."""

from supervisor.cluster.messages import ClusterMessage, Count, Name, Seconds


class Hit(ClusterMessage):
    """Counts a request against a rate limit. Gives 0, or the seconds until one would pass."""

    key: Name
    limit: Count
    period: Seconds
