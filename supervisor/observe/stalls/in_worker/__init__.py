"""Watches a child's event loop from a thread."""
