"""Children count, and the master adds up the counts and serves them on --admin."""
