"""Bytes to ASGI and back: HTTP/1.1, WebSocket and lifespan. Knows nothing of the master."""
