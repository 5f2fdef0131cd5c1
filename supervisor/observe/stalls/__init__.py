"""Finds the code that blocks an event loop, and reports it."""
