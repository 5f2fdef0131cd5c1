"""TLS: the certificate, and encryption between a socket and the protocol above it."""
