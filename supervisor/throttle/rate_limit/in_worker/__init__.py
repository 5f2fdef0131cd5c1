"""The middleware, and the counting that it has Redis do under --state."""
