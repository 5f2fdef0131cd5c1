"""What can go wrong with a job, apart from the job's own exceptions."""


class OffloadError(Exception):
    pass


class PoolFull(OffloadError):
    """Too many jobs are waiting, or the system has no descriptor or memory for more. This one has not run."""


class Crashed(OffloadError):
    """The pool process died, was killed for its timeout, or could not start. The job may have run in part."""


class RemoteTraceback(Exception):
    """The `__cause__` of an exception from the pool: its traceback there."""
