"""What the master and its children share: messages, the channel and the scoreboard."""
