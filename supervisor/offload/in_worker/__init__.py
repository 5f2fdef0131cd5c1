"""Both ends of a job: the worker that sends it, and the offload process that runs it."""
