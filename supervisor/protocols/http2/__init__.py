"""HTTP/2 (RFC 9113). Needs jh2, for header compression."""
