"""A broker with a listener for each way of logging in.

`alice` has every right on the topics whose names begin with hers, so those show who a client is.
"""

from dataclasses import replace
from pathlib import Path

from . import calls
from .access import acl, create_user, grant
from .broker import Broker, Kind
from .certificates import Authority
from .logins import MECHANISMS, SCRAM_HASHES, Login
from .security import Security, login
from .tokens import Issuer
from .wire import Connection

LISTENERS = {"SECURE": "SASL_SSL", "BRIEF": "SASL_SSL", "MUTUAL": "SSL"}
# How long a session lasts on BRIEF.
SESSION_MS = 1500
UNKNOWN_TOPIC = 3


class Doors(Broker):
    def __init__(self, kind: Kind, folder: Path, authority: Authority, issuer: Issuer) -> None:
        self.authority, self.issuer = authority, issuer
        self.alice = authority.issue("alice", "/O=Shop/CN=Alice")
        settings = {
            **authority.settings(authority.issue("broker")),
            **issuer.settings("CLIENT", "SECURE", "BRIEF"),
            **{
                f"listener.name.brief.{mechanism.lower()}.connections.max.reauth.ms": SESSION_MS
                for mechanism in MECHANISMS
            },
            "ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:^CN=(.*),O=Shop$/$1/L",
            "connection.failed.authentication.delay.ms": 0,
        }
        security = Security(["alice", "bob"], listeners=LISTENERS, tls=authority.context())
        super().__init__(kind, folder, settings, security=security)
        allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={issuer.url}"
        self.jvm_options = [*self.jvm_options, allowed]

    def enrol(self) -> None:
        with self.connect() as admin:
            for mechanism in SCRAM_HASHES:
                create_user(admin, login("alice", mechanism))
            for resource in ("Topic", "Group"):
                grant(admin, [acl("alice", "All", resource, "alice", pattern="prefixed")])

    def login(self, mechanism: str, *, is_right: bool = True) -> Login:
        """One of alice's. The wrong token is one for another audience."""
        if mechanism == "OAUTHBEARER":
            claims = {} if is_right else {"aud": "another"}
            return Login("alice", self.issuer.token("alice", claims=claims), mechanism)
        right = login("alice", mechanism)
        return right if is_right else replace(right, password="mistyped-secret")


def is_alice(wire: Connection) -> bool:
    codes = [calls.describe_topic(wire, name).error_code for name in ("alice-none", "none")]
    return [code == UNKNOWN_TOPIC for code in codes] == [True, False]
