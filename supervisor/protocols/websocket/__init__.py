"""WebSocket, on the sans-IO layer of the websockets package."""
