from tests.cluster.backends import redis_server  # noqa: F401
from tests.offload.conftest import heavy  # noqa: F401
