"""The back end for `--state`. Each worker talks to Redis itself, so the master never waits for it."""
