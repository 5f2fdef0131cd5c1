"""The in-memory engine behind `supervisor.cluster`."""
