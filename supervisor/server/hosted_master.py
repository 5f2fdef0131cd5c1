"""The entry point of a master that a host program starts, given the descriptor of a channel to the host."""

import os
import sys

# It starts a session, so that Ctrl-C reaches only the host, which decides what it means. Some builds of
# Python cannot ask posix_spawn for one.
if os.getsid(0) != os.getpid():
    os.setsid()

from supervisor.server.in_master import serve_host

serve_host(int(sys.argv[1]))
