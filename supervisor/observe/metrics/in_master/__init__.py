"""Adds up what the children count, and serves it with the health checks."""
