"""Loads the certificate, and describes a session for ASGI's `tls` extension."""

import re
import ssl
from typing import Any

from supervisor.settings import Settings, StartupError, flag

_CIPHERS = "ECDHE+AESGCM:ECDHE+CHACHA20"
_VERIFY_MODES = {"none": ssl.CERT_NONE, "optional": ssl.CERT_OPTIONAL, "required": ssl.CERT_REQUIRED}
_VERSIONS: dict[str | None, int] = {"TLSv1.2": 0x0303, "TLSv1.3": 0x0304}
_SHORT_NAMES = {
    "commonName": "CN",
    "countryName": "C",
    "domainComponent": "DC",
    "localityName": "L",
    "organizationName": "O",
    "organizationalUnitName": "OU",
    "stateOrProvinceName": "ST",
    "streetAddress": "STREET",
    "userId": "UID",
}
_find_certificate = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL).search


class TlsContext:
    def __init__(self, settings: Settings) -> None:
        """Raises StartupError."""
        if not settings.ssl_certfile:
            raise StartupError("the --ssl options need a certificate: give --ssl-certfile")
        self.context = context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.options |= ssl.OP_NO_RENEGOTIATION
        context.num_tickets = 1
        context.set_alpn_protocols(["h2", "http/1.1"] if settings.http2 else ["http/1.1"])
        try:
            context.set_ciphers(settings.ssl_ciphers or _CIPHERS)
        except ssl.SSLError:
            raise StartupError(f"--ssl-ciphers {settings.ssl_ciphers!r} selects no cipher") from None
        if not (certificate := _find_certificate(_read(settings, "ssl_certfile"))):
            raise StartupError(f"--ssl-certfile {settings.ssl_certfile} holds no certificate in PEM format")
        self._load_key(settings, settings.ssl_certfile)
        self._load_authorities(settings)
        self._suites = {cipher["name"]: cipher["id"] & 0xFFFF for cipher in context.get_ciphers()}
        self.blank_description: dict[str, Any] = {
            "server_cert": certificate[0] + "\n",
            "client_cert_chain": (),
            "client_cert_name": None,
            "client_cert_error": None,
            "tls_version": None,
            "cipher_suite": None,
        }

    def _load_key(self, settings: Settings, certfile: str) -> None:
        path = settings.ssl_keyfile or certfile
        text = _read(settings, "ssl_keyfile" if settings.ssl_keyfile else "ssl_certfile")
        if "PRIVATE KEY-----" not in text:
            raise StartupError(f"{path} holds no private key in PEM format: name one with --ssl-keyfile")
        try:
            # With no password at all, OpenSSL would ask for one on the terminal.
            self.context.load_cert_chain(certfile, path, settings.ssl_keyfile_password or "")
        except ssl.SSLError as error:
            if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
                problem = f"the key in {path} does not belong to the certificate in {certfile}"
            elif "ENCRYPTED" in text:
                problem = f"cannot decrypt the key in {path}: give its password with --ssl-keyfile-password"
            else:
                problem = f"cannot use the certificate in {certfile} with the key in {path}: {_why(error)}"
            raise StartupError(problem) from None

    def _load_authorities(self, settings: Settings) -> None:
        self.context.verify_mode = _VERIFY_MODES[settings.ssl_cert_reqs]
        if settings.ssl_ca_certs:
            try:
                self.context.load_verify_locations(settings.ssl_ca_certs)
            except OSError as error:
                raise StartupError(
                    f"cannot use --ssl-ca-certs {settings.ssl_ca_certs}: {_why(error)}"
                ) from None
        elif settings.ssl_cert_reqs != "none":
            raise StartupError("--ssl-cert-reqs needs the authorities to trust: give --ssl-ca-certs")

    def describe(self, session: ssl.SSLObject) -> dict[str, Any]:
        description = self.blank_description.copy()
        description["tls_version"] = _VERSIONS.get(session.version())
        if cipher := session.cipher():
            description["cipher_suite"] = self._suites.get(cipher[0])
        if certificate := session.getpeercert(binary_form=True):
            details: Any = session.getpeercert()
            description["client_cert_chain"] = (ssl.DER_cert_to_PEM_cert(certificate),)
            description["client_cert_name"] = ",".join(
                "+".join(f"{_SHORT_NAMES.get(key, key)}={_escape(value)}" for key, value in part)
                for part in reversed(details.get("subject", ()))
            )
        return description


def _escape(value: str) -> str:
    """As RFC 4514 asks, so that a comma in one attribute cannot pass for another attribute."""
    value = re.sub(r'["+,;<>\\]|^[ #]| \Z', r"\\\g<0>", value)
    return re.sub(r"[\0-\x1f]", lambda match: f"\\{ord(match[0]):02X}", value)


def _read(settings: Settings, option: str) -> str:
    path = getattr(settings, option)
    try:
        with open(path, encoding="latin-1") as file:
            return file.read()
    except OSError as error:
        raise StartupError(f"cannot read {flag(option)} {path}: {error.strerror}") from None


def _why(error: OSError) -> str:
    if isinstance(error, ssl.SSLError):
        return (error.reason or "the PEM data is damaged").lower().replace("_", " ")
    return str(error.strerror)
