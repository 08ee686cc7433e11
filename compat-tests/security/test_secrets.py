"""No secret reaches a log, a metric, a stored file or a reply."""

import re
from contextlib import suppress

import pytest

from harness.broker import Broker, http_get
from harness.certificates import STORE_PASSWORD
from harness.logins import MECHANISMS, Login, LoginError
from harness.security import Security, login

pytestmark = pytest.mark.klamm_only
BROKER = 4
# Every password in the tests ends like this, and a token or a key begins like that.
SECRET = re.compile(rb"\w-secret|eyJ|PRIVATE KEY")


def test_a_broker_keeps_its_secrets_at_any_level_of_logging(start_broker, authority, issuer):
    own = authority.issue("broker")
    settings = issuer.settings("CLIENT") | {
        "ssl.keystore.location": own.pkcs12(),
        "ssl.keystore.password": STORE_PASSWORD,
        "listener.name.secure.ssl.keystore.key": own.key.read_text().replace("\n", " "),
        "listener.name.secure.ssl.keystore.certificate.chain": own.certificate.read_text().replace(
            "\n", " "
        ),
        "sasl.jaas.config": login("general").jaas,
        "ssl.keystore.pasword": "misspelt-secret",
        "delegation.token.secret.key": "unused-secret",
        "klamm.log.level": "trace",
        "klamm.initial.users": "root:root-secret",
        "connection.failed.authentication.delay.ms": 0,
    }
    security = Security(protocol="SASL_SSL", listeners={"SECURE": "SSL"}, tls=authority.context())
    broker = start_broker(settings, security=security)

    passwords = ["root-secret", "wrong-secret", issuer.token("root"), issuer.token("")]
    for who in (Login("root", password, how) for password in passwords for how in MECHANISMS):
        with suppress(LoginError):
            broker.connect(login=who).close()
        with suppress(OSError):
            http_get(f"http://{broker.host}:{broker.http_port}/metrics", who)
    with broker.connect() as admin:
        asked = [{"resource_type": BROKER, "resource_name": "1", "configuration_keys": None}]
        reply = admin.call("DescribeConfigs", 4, resources=asked, include_synonyms=True)
        said = [admin.last_frame]
        for key in ("ssl.keystore.password", "listener.name.client.plain.sasl.jaas.config"):
            change = [{**asked[0], "configs": [{"name": key, "value": "altered-secret"}]}]
            del change[0]["configuration_keys"]
            assert (
                admin.call("IncrementalAlterConfigs", 1, resources=change).responses[0].error_code
            )
            said.append(admin.last_frame)
    said.append(broker.http("/metrics").encode())
    broker.stop()

    (shown,) = (it for it in reply.results[0].configs if it.name == "ssl.keystore.password")
    assert shown.is_sensitive and shown.value is None
    assert "DEBUG" in broker.log.read_text()
    assert "login_failed" in (broker.data / "audit/access.log").read_text()
    files = [broker.log, *(path for path in broker.data.rglob("*") if path.is_file())]
    assert [path for path in files if SECRET.search(path.read_bytes())] == []
    assert [text for text in said if SECRET.search(text)] == []


@pytest.mark.parametrize(
    "value",
    [
        'password="some-secret";',
        'org.example.Module required password="some-secret";',
        f"{login('a').jaas.removesuffix(';')} some-secret;",
        f'{login("a").jaas.removesuffix(";")}\n  user_b="b-secret";',
        f'{login("a").jaas.removesuffix(";")} user_b="b-secret;',
    ],
)
def test_a_faulty_jaas_entry_is_not_quoted(tmp_path, value):
    key = "listener.name.client.plain.sasl.jaas.config"
    broker = Broker("klamm", tmp_path, {key: value}, security=Security())
    with pytest.raises(RuntimeError, match=key), broker:
        pass
    assert not SECRET.search(broker.log.read_bytes())
