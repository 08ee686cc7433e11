"""The settings of a broker that asks for logins, the same for Klamm and Apache Kafka.

broker = start_broker(security=Security(users=["alice"]))
with broker.connect() as admin, broker.connect(login=login("alice")) as alice: ...
"""

import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .logins import LOGIN_MODULES, SCRAM_HASHES, Login

AUTHORIZER = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"


def login(user: str, mechanism: str = "PLAIN") -> Login:
    """`tenant/namespace/user` has the password of `user`."""
    return Login(user, f"{user.rpartition('/')[2]}-secret", mechanism)


ADMIN, NODE = login("admin"), login("node")


@dataclass(frozen=True)
class Security:
    """Clients and other brokers use the listener CLIENT, and the quorum uses CONTROLLER.

    `users` join the super users `admin` and `node` in the JAAS file. Each of `listeners` is a
    further name with its protocol. `tls` is how the harness connects where that has SSL: the
    broker's own `ssl.*` settings are the test's to give.
    """

    users: Sequence[str] = ()
    protocol: str = "SASL_PLAINTEXT"
    controller_protocol: str = "SASL_PLAINTEXT"
    listeners: Mapping[str, str] = field(default_factory=dict)
    authorizer: bool = True
    tls: ssl.SSLContext | None = None

    @property
    def protocols(self) -> dict[str, str]:
        return {"CLIENT": self.protocol, "CONTROLLER": self.controller_protocol, **self.listeners}

    def settings(self) -> dict[str, object]:
        known = [ADMIN, NODE, *map(login, self.users)]
        passwords = " ".join(f'"user_{it.user}"="{it.password}"' for it in known)
        modules = {"PLAIN": f"{NODE.jaas.removesuffix(';')} {passwords};"}
        modules |= {name: f"{LOGIN_MODULES[name]} required;" for name in SCRAM_HASHES}
        protocols = ",".join(f"{name}:{protocol}" for name, protocol in self.protocols.items())
        settings: dict[str, object] = {
            "listener.security.protocol.map": protocols,
            "inter.broker.listener.name": "CLIENT",
            "sasl.enabled.mechanisms": ",".join(modules),
            "sasl.mechanism.inter.broker.protocol": "PLAIN",
            "sasl.mechanism.controller.protocol": "PLAIN",
        }
        for name, protocol in self.protocols.items():
            for mechanism, module in modules.items() if "SASL" in protocol else ():
                settings[f"listener.name.{name}.{mechanism}.sasl.jaas.config".lower()] = module
        if self.authorizer:
            settings |= {"authorizer.class.name": AUTHORIZER, "super.users": "User:admin;User:node"}
        return settings

    def client_properties(self, who: Login = ADMIN) -> str:
        """The text of a file for `--command-config`."""
        return (
            f"security.protocol={self.protocol}\n"
            f"sasl.mechanism={who.mechanism}\n"
            f"sasl.jaas.config={who.jaas}\n"
        )
