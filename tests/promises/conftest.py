from tests.offload.conftest import heavy  # noqa: F401
