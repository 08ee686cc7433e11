"""SASL on the wire."""

import ssl
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import calls
from harness.admin import Admin
from harness.doors import SESSION_MS, is_alice
from harness.logins import MECHANISMS, SCRAM_HASHES, Login, LoginError
from harness.security import Security, login
from harness.waiting import wait_for
from harness.wire import request_frame

UNSUPPORTED_MECHANISM, ILLEGAL_STATE, AUTHENTICATION_FAILED = 33, 34, 58


def refusal(broker, who, listener=None):
    with broker.connect(login=None, listener=listener) as wire:
        with pytest.raises(LoginError) as failure:
            wire.log_in(who)
        assert wire.is_closed_by_broker()
    return failure.value.code, failure.value.message


@pytest.mark.parametrize("mechanism", MECHANISMS)
@pytest.mark.parametrize(("handshake", "version"), [(0, 0), (1, 0), (1, 1), (1, 2)])
def test_every_version_logs_in(doors, mechanism, handshake, version):
    with doors.connect(login=None) as wire:
        wire.log_in(doors.login(mechanism), handshake, version)
        assert is_alice(wire)
    refused = LoginError if handshake else ConnectionError
    with doors.connect(login=None) as wire, pytest.raises(refused):
        wire.log_in(doors.login(mechanism, is_right=False), handshake, version)


@pytest.mark.parametrize("mechanism", ["PLAIN", *SCRAM_HASHES])
def test_an_unknown_user_is_told_the_same_as_a_wrong_password(doors, mechanism):
    code, message = refusal(doors, doors.login(mechanism, is_right=False))
    assert code == AUTHENTICATION_FAILED
    for user in ("nobody", "no/such/alice"):
        assert refusal(doors, login(user, mechanism)) == (code, message)


def test_an_unknown_mechanism_is_told_the_known_ones(doors):
    with doors.connect(login=None) as wire:
        reply = wire.call("SaslHandshake", 1, mechanism="GSSAPI")
        assert (reply.error_code, set(reply.mechanisms)) == (UNSUPPORTED_MECHANISM, {*MECHANISMS})
        assert wire.is_closed_by_broker()


@pytest.mark.klamm_only
def test_a_login_cannot_be_interrupted(doors):
    with doors.connect(login=None) as wire:
        wire.call("SaslHandshake", 1, mechanism="SCRAM-SHA-256")
        wire.call("SaslAuthenticate", 2, auth_bytes=b"n,,n=alice,r=nonce")
        with pytest.raises(ConnectionError):
            wire.call("DeleteTopics", 4, topic_names=["alice-none"])


def test_a_session_without_end_is_not_renewed(doors):
    with doors.connect(login=login("alice")) as wire:
        assert wire.call("SaslHandshake", 1, mechanism="PLAIN").error_code == ILLEGAL_STATE
        reply = wire.call("SaslAuthenticate", 2, auth_bytes=b"\0admin\0admin-secret")
        assert reply.error_code == ILLEGAL_STATE
        assert is_alice(wire)


def test_a_session_that_has_ended_can_only_be_renewed_and_only_by_its_user(doors):
    alice = login("alice")
    renewed, lapsed, changed = (doors.connect(login=None, listener="BRIEF") for _ in range(3))
    with renewed, lapsed, changed:
        assert {wire.log_in(alice) for wire in (renewed, lapsed, changed)} == {SESSION_MS}
        time.sleep(SESSION_MS / 1000)

        assert renewed.log_in(alice) == SESSION_MS
        assert is_alice(renewed)
        with pytest.raises((ConnectionError, ssl.SSLError)):
            is_alice(lapsed)
        with pytest.raises(LoginError):
            changed.log_in(login("admin"))
        assert changed.is_closed_by_broker()


def bearer(token):
    return Login("", token, "OAUTHBEARER")


def test_a_token_ends_its_session(doors, issuer):
    with doors.connect(login=None) as wire:
        lifetime = wire.log_in(bearer(issuer.token("alice", claims={"exp": time.time() + 600})))
        assert 500_000 < lifetime <= 600_000


@pytest.mark.parametrize(
    "claims",
    [
        {"exp": 1_700_000_000},
        {"exp": None},
        {"nbf": 4_000_000_000},
        {"aud": None},
        {"iss": "https://other.test"},
        {"iss": None},
        {"sub": None},
        {"sub": ""},
    ],
    ids=str,
)
def test_a_token_with_a_bad_claim_is_refused(doors, issuer, claims):
    assert refusal(doors, bearer(issuer.token("alice", claims=claims)))[0] == AUTHENTICATION_FAILED


def test_a_token_that_the_issuer_has_not_signed_is_refused(doors, issuer):
    issuer.new_key("private", is_published=False)
    (header, claims, _), (*_, signature) = (issuer.token(u).split(".") for u in ("admin", "bob"))
    unsigned = "eyJhbGciOiJub25lIn0"
    for token in (
        issuer.token("admin", key="private"),
        f"{header}.{claims}.{signature}",
        f"{unsigned}.{claims}.",
    ):
        assert refusal(doors, bearer(token))[0] == AUTHENTICATION_FAILED


@pytest.mark.klamm_only
def test_a_new_key_of_the_issuer_is_taken_up(doors, issuer):
    issuer.new_key("second")

    def logs_in():
        try:
            with doors.connect(login=bearer(issuer.token("alice", key="second"))) as wire:
                return is_alice(wire)
        except LoginError:
            return False

    wait_for("the new key to count", logs_in, timeout=20)


@pytest.mark.klamm_only
def test_a_stranger_has_little_time_and_room(start_broker, authority):
    security = Security(listeners={"SECURE": "SASL_SSL"})
    limits = {"klamm.login.timeout.ms": 1000, "sasl.server.max.receive.size": 2000}
    broker = start_broker(limits | authority.settings(authority.issue("broker")), security=security)

    def stranger(listener):
        return broker.connect(20, login=None, listener=listener)

    with broker.connect() as admin, stranger("CLIENT") as large:
        large.socket.sendall(struct.pack(">i", 2001))
        assert large.is_closed_by_broker()
        with stranger("SECURE") as silent, stranger("CONTROLLER") as idle, stranger(None) as chatty:
            with pytest.raises(ConnectionError):
                wait_for("the broker to hang up", lambda: not chatty.advertised(), timeout=20)
            assert silent.is_closed_by_broker() and idle.is_closed_by_broker()
        calls.create_topic(admin, "large")
        assert calls.produce(admin, "large", [bytes(100_000)]) == 0
    assert "sasl.server.max.receive.size" in broker.log_tail()
    assert "klamm.login.timeout.ms" in broker.log_tail()


@pytest.mark.klamm_only
def test_a_stranger_who_never_pauses_has_no_more_time(start_broker):
    broker = start_broker({"klamm.login.timeout.ms": 1000}, security=Security())
    requests, deadline = request_frame("ApiVersions", 0, b"") * 10_000, time.monotonic() + 20

    def drain():
        while stranger.socket.recv(1 << 20):
            pass

    with ThreadPoolExecutor() as threads, broker.connect(login=None) as stranger:
        threads.submit(drain)
        with pytest.raises(ConnectionError):
            while time.monotonic() < deadline:
                stranger.socket.sendall(requests)
    wait_for("the reason", lambda: "klamm.login.timeout.ms" in broker.log_tail())


@pytest.mark.klamm_only
def test_the_first_users_are_stored_once(start_broker):
    first = {"klamm.initial.users": "root:root-secret,gone:gone-secret"}
    broker = start_broker(first, security=Security(authorizer=False))
    with broker.connect(login=login("root", "SCRAM-SHA-512")) as root:
        deletions = [{"name": "gone", "mechanism": 1}], [{"name": "gone", "mechanism": 2}]
        for it in deletions:
            calls.succeeded(root.call("AlterUserScramCredentials", 0, deletions=it).results[0])

    broker.settings["klamm.initial.users"] = "root:other,gone:gone-secret,late:late-secret"
    broker.restart(kill=True)

    for mechanism in ("PLAIN", *SCRAM_HASHES):
        broker.connect(login=login("root", mechanism)).close()
    for who in (Login("root", "other"), login("gone"), login("late")):
        assert refusal(broker, who)[0] == AUTHENTICATION_FAILED


@pytest.mark.klamm_only
def test_a_listener_keeps_its_clients_in_its_namespace(start_broker):
    listeners = {"SHOP": "SASL_PLAINTEXT", "OPEN": "PLAINTEXT"}
    bound = {f"listener.name.{name}.klamm.namespace": "acme/shop" for name in ("shop", "open")}
    broker = start_broker(bound, security=Security(listeners=listeners, authorizer=False))
    assert refusal(broker, login("admin"), "SHOP")[0] == AUTHENTICATION_FAILED
    Admin(broker).create_namespace("acme/shop")

    with broker.connect(listener="SHOP") as wire:
        calls.create_topic(wire, "orders")
    with broker.connect(listener="OPEN") as inside, broker.connect() as outside:
        assert [calls.describe_topic(it, "orders").error_code for it in (inside, outside)] == [0, 3]
    assert refusal(broker, login("public/default/admin"), "SHOP")[0] == AUTHENTICATION_FAILED
