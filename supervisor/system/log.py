"""The logger of the server's own messages. `observe/logs` decides where they go."""

import logging

logger = logging.getLogger("supervisor")
