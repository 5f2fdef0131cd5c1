import os
import signal
import ssl
import sys

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from supervisor.protocols.opening import EnabledProtocols
from supervisor.settings import Settings, StartupError
from tests.protocols.tls.certificates import AUTHORITY, TlsProbe, client_context, write_certificate
from tests.support.server import is_running, wait_until
from tests.support.wire import Wire, ask, request


@pytest.fixture
def files(folder, monkeypatch):
    monkeypatch.chdir(folder)
    write_certificate(folder)
    AUTHORITY.issue_cert("other").private_key_pem.write_to_path("other.pem")
    key = serialization.load_pem_private_key((folder / "key.pem").read_bytes(), None)
    locking = serialization.BestAvailableEncryption(b"sesame")
    locked = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, locking)
    (folder / "locked.pem").write_bytes(locked)


def load(**changes):
    options = {"certfile": "cert.pem", "keyfile": "key.pem"} | changes
    return EnabledProtocols.load(
        Settings(app="a:b", **{f"ssl_{name}": value for name, value in options.items()})
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"certfile": None}, "give --ssl-certfile"),
        ({"certfile": "", "keyfile": None}, "give --ssl-certfile"),
        ({"certfile": "gone.pem"}, "cannot read --ssl-certfile gone.pem: No such file"),
        ({"certfile": "key.pem"}, "holds no certificate"),
        ({"keyfile": None}, "name one with --ssl-keyfile"),
        ({"keyfile": "other.pem"}, "does not belong to the certificate"),
        ({"keyfile": "locked.pem"}, "--ssl-keyfile-password"),
        ({"keyfile": "locked.pem", "keyfile_password": "wrong"}, "cannot decrypt"),
        ({"cert_reqs": "required"}, "give --ssl-ca-certs"),
        ({"ca_certs": "key.pem"}, "cannot use --ssl-ca-certs key.pem"),
        ({"ciphers": "nonsense"}, "selects no cipher"),
    ],
)
def test_a_bad_set_up_gets_one_line(files, changes, words):
    with pytest.raises(StartupError, match=words) as caught:
        load(**changes)
    assert "\n" not in str(caught.value)


def test_the_defaults_are_forward_secret_and_authenticated(files):
    context = load(keyfile="locked.pem", keyfile_password="sesame").tls.context
    assert context.minimum_version == ssl.TLSVersion.TLSv1_2
    assert all(each["aead"] and each["kea"] in ("kx-any", "kx-ecdhe") for each in context.get_ciphers())


def test_client_certificates_are_checked_and_described(folder):
    with TlsProbe(folder, "--ssl-ca-certs", folder / "ca.pem", "--ssl-cert-reqs", "required") as server:
        stranger = client_context()
        trustme.CA().issue_cert("eve").configure_cert(stranger)
        for server.context in (client_context(), stranger):
            with pytest.raises(ssl.SSLError, match="ALERT"), server.connect() as sock:
                sock.recv(1)
        issued = AUTHORITY.issue_cert("ann", common_name="ann,O=root", organization_name="shop")
        server.context = client_context()
        issued.configure_cert(server.context)
        tls = ask(server, request("/who")).json()["extensions"]["tls"]
    assert tls["client_cert_chain"] == [issued.cert_chain_pems[0].bytes().decode()]
    assert tls["client_cert_name"].startswith("CN=ann\\,O=root,") and tls["client_cert_name"].endswith(
        "O=shop"
    )


def test_a_reload_renews_the_certificate_and_a_bad_one_changes_nothing(folder):
    def served():
        with server.connect() as sock:
            return ssl.DER_cert_to_PEM_cert(sock.getpeercert(True))

    with TlsProbe(folder, "--ready-path", "/https_only") as server:
        first = served()
        write_certificate(folder)
        server.command("reload")
        server.wait_settled(1)
        assert first != (second := served()) == (folder / "cert.pem").read_text()

        (folder / "cert.pem").write_text(first)
        failed = server.command("reload", check=False)
        assert failed.returncode and "does not belong" in failed.stderr and "Traceback" not in failed.stderr
        assert served() == second


def test_a_session_resumes_on_another_worker_of_the_release(folder):
    with TlsProbe(folder) as server:
        with Wire(server) as wire:
            first = wire.ask(request("/who")).json()["pid"]
            session = wire.socket.session
        os.kill(first, signal.SIGKILL)
        wait_until(lambda: not is_running(first))
        plain = server.connect_plain()
        with server.context.wrap_socket(plain, server_hostname="localhost", session=session) as sock:
            assert sock.session_reused


def test_http2_without_its_package_names_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "supervisor.protocols.http2.connection", None)
    with pytest.raises(StartupError, match="pip install 'jh2"):
        EnabledProtocols.load(Settings(app="a:b", http2=True))
