"""Children format their own log lines, and the master writes them."""
