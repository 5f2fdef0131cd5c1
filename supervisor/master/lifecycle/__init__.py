"""Which processes should exist, as a state machine with no I/O: events and time in, actions out."""
