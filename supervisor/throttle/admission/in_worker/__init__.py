"""The middleware, and what it knows of the load and of recent users."""
