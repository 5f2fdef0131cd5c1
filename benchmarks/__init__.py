"""Measurements of this server beside its peers. Start them with benchmarks/run."""
