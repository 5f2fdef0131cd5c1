"""The calls that an app makes, and the link that carries them to the master or to Redis."""
