from tests.cluster.backends import backend, redis_server, state_flags  # noqa: F401
