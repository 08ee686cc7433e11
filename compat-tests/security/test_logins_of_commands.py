"""`--command-config` with Kafka's client settings."""

import pytest

from harness.logins import MECHANISMS
from harness.peers import klamm_binary
from harness.processes import run
from harness.tokens import MODULE


def settings(doors, listener, mechanism, *, is_right=True):
    who = doors.login(mechanism, is_right=is_right)
    usual = {"security.protocol": doors.security.protocols[listener], "sasl.mechanism": mechanism}
    if mechanism != "OAUTHBEARER":
        return usual | doors.authority.settings() | {"sasl.jaas.config": who.jaas}
    doors.issuer.grants["command", "secret"] = who.password
    return {
        **usual,
        **doors.authority.settings(),
        "sasl.jaas.config": MODULE.replace(";", ' clientId="command" clientSecret="secret";'),
        "sasl.oauthbearer.token.endpoint.url": doors.issuer.url,
    }


@pytest.fixture
def klamm(doors, tmp_path):
    def command(listener, properties, *arguments, host=doors.host, stdin="", status=0):
        config, address = tmp_path / "client.properties", f"{host}:{doors.ports[listener]}"
        config.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        words = [klamm_binary(), *arguments, "-b", address, "--command-config", config]
        result = run(words, stdin, status=status)
        assert status or not result.stderr
        return result.stderr or result.stdout

    return command


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_a_command_logs_in(klamm, doors, mechanism):
    topic, right = f"alice-command-{mechanism}", settings(doors, "SECURE", mechanism)
    klamm("SECURE", right, "topic", "create", topic)
    assert topic in klamm("CLIENT", settings(doors, "CLIENT", mechanism), "topic", "list")
    wrong = settings(doors, "SECURE", mechanism, is_right=False)
    assert "cannot log in" in klamm("SECURE", wrong, "topic", "list", status=1)


def test_a_command_says_why_it_is_not_let_in(klamm, doors):
    right = settings(doors, "SECURE", "PLAIN") | {"default.api.timeout.ms": 3000}
    for listener, change, cause in [
        ("CLIENT", {"security.protocol": "PLAINTEXT"}, "it asks for a login with"),
        ("CLIENT", {}, "is it a SASL_SSL Kafka listener?"),
        ("SECURE", {"security.protocol": "SASL_PLAINTEXT"}, "TLS"),
        ("SECURE", {"ssl.truststore.location": doors.alice.certificate}, "nobody in the trust"),
        ("SECURE", {"sasl.mechanism": "GSSAPI"}, "GSSAPI is not served"),
        ("SECURE", {"sasl.jaas.config": ""}, "needs a username and a password"),
        ("MUTUAL", {"security.protocol": "SSL"}, "certificate"),
    ]:
        error = klamm(listener, right | change, "topic", "list", status=1)
        assert cause.lower() in error.lower()


def test_a_command_checks_the_hosts_name_unless_told_not_to(klamm, doors):
    right = settings(doors, "SECURE", "PLAIN")
    error = klamm("SECURE", right, "topic", "list", host="localhost", status=1)
    assert 'not valid for name "localhost"' in error
    trusting = right | {"ssl.endpoint.identification.algorithm": ""}
    klamm("SECURE", trusting, "topic", "list", host="localhost")
