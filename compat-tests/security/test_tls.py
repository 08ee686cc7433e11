"""Key stores, certificates and their reloading."""

import json
import shutil
import ssl

import pytest

from harness import calls
from harness.broker import Broker
from harness.certificates import KEY_PASSWORD, STORE_PASSWORD, Authority, openssl
from harness.doors import is_alice
from harness.peers import klamm_binary
from harness.processes import run
from harness.security import Security
from harness.waiting import wait_for
from harness.wire import Connection


def connect(broker, listener, context):
    """In TLS 1.3 a client learns that its certificate is refused only when it reads."""
    wire = Connection(broker.host, broker.ports[listener], tls=context)
    try:
        wire.advertised()
    except BaseException:
        wire.close()
        raise
    return wire


def shown_name(broker, listener, context):
    with connect(broker, listener, context) as wire:
        return wire.socket.getpeercert()["subject"][0][0][1]


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=repr)
def test_a_certificate_names_its_user(doors, authority, version):
    context = authority.context(doors.alice)
    context.minimum_version = context.maximum_version = version
    with connect(doors, "MUTUAL", context) as wire:
        assert is_alice(wire)


def test_a_client_needs_a_trusted_certificate_that_a_rule_maps(doors, authority, tmp_path):
    forged = Authority(tmp_path).issue("alice", "/O=Shop/CN=Alice")
    for own in (None, forged, authority.issue("unmapped", "/O=Other/CN=Alice")):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            connect(doors, "MUTUAL", authority.context(own))


@pytest.mark.klamm_only
def test_a_subject_is_spelled_as_java_spells_it(start_broker, authority):
    own = authority.issue("odd", '/DC=org/ST=Bä "y"/O=A, B/OU=#x=y/emailAddress=a@b.c/CN= a\\+b')
    settings = authority.settings(own) | {"ssl.client.auth": "requested"}
    broker = start_broker(settings, security=Security(listeners={"MUTUAL": "SSL"}))
    for shown in (own, None):
        connect(broker, "MUTUAL", authority.context(shown)).close()
    broker.stop()
    lines = map(json.loads, (broker.data / "audit/access.log").read_text().splitlines())
    assert [line["user"] for line in lines if line.get("how") == "certificate"] == [
        r"CN=\ a\+b,1.2.840.113549.1.9.1=#16056140622e63,OU=\#x\=y,O=A\, B,ST=Bä \"y\",DC=org"
    ]


def test_records_of_every_size_pass_through_tls(doors, name):
    values = [bytes([size % 251]) * size for size in (0, 1, 16_384, 16_385, 200_000, 1_000_000)] * 3
    with doors.connect(listener="SECURE") as wire:
        calls.create_topic(wire, name)
        for value in values:
            calls.produce(wire, name, [value])
        assert [record.value for record in calls.read_records(wire, name)] == values


def one_line(path):
    return path.read_text().replace("\n", " ")


@pytest.fixture(scope="module")
def stores(authority):
    """For each format, the settings of a key store and a trust store."""
    ec, rsa, ed = (authority.issue(kind, kind=kind) for kind in ("ec", "rsa", "ed25519"))
    encrypted, old, windows = (authority.folder / name for name in ("secret", "old", "windows"))
    key = openssl("pkcs8", "-topk8", "-in", ec.key, "-passout", f"pass:{KEY_PASSWORD}")
    encrypted.write_text(ec.certificate.read_text() + key)
    old.write_text(openssl("rsa", "-in", rsa.key, "-traditional") + rsa.certificate.read_text())
    windows.write_text(ed.pem.read_text(), encoding="utf-8-sig", newline="\r\n")

    def files(key, trust=authority.certificate, **more):
        passwords = {"keystore.password": STORE_PASSWORD, "truststore.password": STORE_PASSWORD}
        return {"keystore.location": key, "truststore.location": trust, **passwords, **more}

    own_password = {"key.password": KEY_PASSWORD}
    return {
        "JKS": files(rsa.java_store("JKS"), authority.java_store("JKS"), **own_password),
        "KEYTOOL": files(ec.java_store("PKCS12"), authority.java_store("PKCS12")),
        "OPENSSL": files(rsa.pkcs12("-certfile", authority.certificate)),
        "LEGACY": files(rsa.pkcs12("-legacy")),
        "ENCRYPTED": files(encrypted, **own_password),
        "TRADITIONAL": files(old),
        "WINDOWS": files(windows),
        "TEXT": {
            "keystore.key": one_line(ec.key),
            "keystore.certificate.chain": one_line(ec.certificate),
            "truststore.certificates": one_line(authority.certificate),
        },
    }


@pytest.mark.klamm_only
def test_each_format_of_store_serves_a_listener_and_a_command(
    start_broker, authority, stores, tmp_path
):
    settings = {
        f"listener.name.{name.lower()}.ssl.{key}": value
        for name, store in stores.items()
        for key, value in store.items()
    }
    security = Security(listeners=dict.fromkeys(stores, "SSL"), authorizer=False)
    broker = start_broker(settings | {"ssl.client.auth": "required"}, security=security)
    client, config = authority.context(authority.issue("client")), tmp_path / "client.properties"

    for name, store in stores.items():
        assert shown_name(broker, name, client) in ("ec", "rsa", "ed25519")
        lines = [f"ssl.{key}={value}" for key, value in store.items()]
        config.write_text("\n".join(["security.protocol=SSL", *lines]))
        address = f"{broker.host}:{broker.ports[name]}"
        run([klamm_binary(), "topic", "create", name, "-b", address, "--command-config", config])


@pytest.mark.klamm_only
@pytest.mark.parametrize(
    ("store", "change", "cause"),
    [
        ("JKS", {"keystore.password": "mistyped"}, "password is wrong"),
        ("JKS", {"key.password": None}, "set ssl.key.password"),
        ("OPENSSL", {"keystore.password": "mistyped"}, "password is wrong"),
        ("ENCRYPTED", {"key.password": "mistyped"}, "does not open"),
        ("WINDOWS", {"keystore.location": "nowhere.pem"}, "cannot read nowhere.pem"),
        ("WINDOWS", {"keystore.location": "server.properties"}, "neither PEM, PKCS#12 nor JKS"),
        ("WINDOWS", {"cipher.suites": "TLS_RSA_WITH_RC4_128_MD5"}, "TLS_AES_128_GCM_SHA256"),
    ],
)
def test_a_store_that_cannot_be_used_stops_the_start(stores, tmp_path, store, change, cause):
    settings = {f"ssl.{key}": value for key, value in (stores[store] | change).items()}
    broker = Broker("klamm", tmp_path, settings, security=Security(protocol="SASL_SSL"))
    with pytest.raises(RuntimeError, match="exited with status 1"), broker:
        pass
    (line,) = broker.log_tail().splitlines()
    assert cause in line and "(set in " in line and "mistyped" not in line


@pytest.mark.klamm_only
def test_new_stores_count_without_a_restart(start_broker, tmp_path):
    old, new = Authority(tmp_path / "old"), Authority(tmp_path / "new", "successor")
    own = old.issue("before")
    old_client, new_client = old.context(old.issue("a")), new.context(new.issue("b"))
    settings = old.settings(own) | {"ssl.client.auth": "required"}
    security = Security(listeners={"MUTUAL": "SSL"}, authorizer=False)
    broker = start_broker(settings, security=security)

    def shows(context, name):
        try:
            return shown_name(broker, "MUTUAL", context) == name
        except OSError:
            return False

    with connect(broker, "MUTUAL", old_client) as earlier:
        after = new.issue("after")
        own.pem.write_text(after.key.read_text() + own.certificate.read_text())

        def has_warned():
            assert shows(old_client, "before")
            return "is not that of its private key" in broker.log_tail()

        wait_for("a warning about the half-replaced store", has_warned)
        shutil.copy(after.pem, own.pem)
        shutil.copy(new.certificate, old.certificate)
        wait_for("the new stores to count", lambda: shows(new_client, "after"))
        old_client.load_verify_locations(new.certificate)
        assert not shows(old_client, "after")
        assert earlier.advertised()
