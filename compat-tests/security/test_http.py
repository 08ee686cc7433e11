"""The HTTP listener takes the users and the rights of the Kafka listeners."""

import http.client

import pytest

from harness.access import acl, grant
from harness.logins import Login
from harness.peers import klamm_binary
from harness.processes import run
from harness.security import ADMIN, Security, login

pytestmark = pytest.mark.klamm_only


def get(broker, path, who=None, tls=None):
    """`who` is a login, or the text of a header."""
    headers = {"Authorization": getattr(who, "http_authorization", who)} if who else {}
    connection = http.client.HTTPConnection(broker.host, broker.http_port)
    if tls:
        connection = http.client.HTTPSConnection(broker.host, broker.http_port, context=tls)
    try:
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status
    finally:
        connection.close()


def test_health_is_open_and_metrics_need_a_right(doors, issuer):
    assert [get(doors, path) for path in ("/healthz", "/readyz", "/metrics")] == [200, 200, 401]
    assert get(doors, "/metrics", ADMIN) == 200
    assert get(doors, "/metrics", Login("", issuer.token("admin"), "OAUTHBEARER")) == 200
    for mechanism in ("PLAIN", "OAUTHBEARER"):
        assert get(doors, "/metrics", doors.login(mechanism)) == 403
        assert get(doors, "/metrics", doors.login(mechanism, is_right=False)) == 401
    for header in ("Basic", "Basic !", "Basic YWRtaW46", "Bearer x", "Digest x"):
        assert get(doors, "/metrics", header) == 401

    with doors.connect() as admin:
        grant(admin, [acl("bob", "Describe")])
    assert get(doors, "/metrics", login("bob")) == 200


def test_https_takes_a_password_or_a_certificate(start_broker, authority, tmp_path):
    settings = authority.settings(authority.issue("broker")) | {
        "klamm.http.tls": "true",
        "listener.name.http.ssl.client.auth": "requested",
        "ssl.principal.mapping.rules": "RULE:CN=(.*)/$1/",
        "klamm.initial.users": "stored:stored-secret",
    }
    broker, admin = start_broker(settings, security=Security()), authority.issue("admin")

    assert get(broker, "/metrics", ADMIN, authority.context()) == 200
    assert get(broker, "/metrics", login("stored"), authority.context()) == 403
    assert get(broker, "/metrics", None, authority.context(admin)) == 200
    assert get(broker, "/metrics", None, authority.context()) == 401
    with pytest.raises((ConnectionError, http.client.HTTPException)):
        get(broker, "/healthz")

    config, url = tmp_path / "client.properties", f"https://{broker.host}:{broker.http_port}"
    config.write_text("".join(f"{key}={it}\n" for key, it in authority.settings(admin).items()))
    command = [klamm_binary(), "tenant", "list", "--admin-url", url, "--command-config", config]
    assert "public" in run(command).stdout
