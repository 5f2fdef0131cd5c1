"""Limits the requests of each client, counted over all workers."""
