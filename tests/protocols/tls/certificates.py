"""A certificate authority of the tests' own, and a probe server that uses it."""

import http.client
import ssl

import trustme

from tests.protocols.probing import Probe

AUTHORITY = trustme.CA()


def write_certificate(folder):
    """Returns the flags that name it."""
    issued = AUTHORITY.issue_cert("127.0.0.1", "localhost")
    issued.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    issued.private_key_pem.write_to_path(folder / "key.pem")
    AUTHORITY.cert_pem.write_to_path(folder / "ca.pem")
    return "--ssl-certfile", folder / "cert.pem", "--ssl-keyfile", folder / "key.pem"


def client_context(*protocols):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    AUTHORITY.configure_trust(context)
    if protocols:
        context.set_alpn_protocols(protocols)
    return context


class TlsProbe(Probe):
    def __init__(self, folder, *flags, **options):
        super().__init__(*write_certificate(folder), *flags, **options)
        self.authority = folder / "ca.pem"
        self.context = client_context()

    def connect_plain(self):
        return super().connect()

    def connect(self, context=None):
        return (context or self.context).wrap_socket(
            self.connect_plain(), server_hostname="localhost", suppress_ragged_eofs=False
        )

    def http(self):
        return http.client.HTTPSConnection(self.host, self.port, timeout=20, context=self.context)
