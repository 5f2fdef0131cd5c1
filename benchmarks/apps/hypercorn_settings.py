"""hypercorn would end each connection after 1,000 requests, and has no flag to change that."""

keep_alive_max_requests = 2**31
