"""Transport between processes: frames, channels, the scoreboard, and the core's own messages."""
