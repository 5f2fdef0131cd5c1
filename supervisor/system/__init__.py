"""Calls to the kernel, and what this host turns out to allow."""
