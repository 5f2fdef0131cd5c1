"""The apps that the benchmarks serve. Every server gets the same ones."""
