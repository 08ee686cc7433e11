"""The client's half of the SASL mechanisms."""

import base64
import hashlib
import hmac
import secrets
from collections.abc import Callable
from dataclasses import dataclass

SCRAM_HASHES = {"SCRAM-SHA-256": "sha256", "SCRAM-SHA-512": "sha512"}
MECHANISMS = ["PLAIN", *SCRAM_HASHES, "OAUTHBEARER"]
LOGIN_MODULES = {
    "PLAIN": "org.apache.kafka.common.security.plain.PlainLoginModule",
    **dict.fromkeys(SCRAM_HASHES, "org.apache.kafka.common.security.scram.ScramLoginModule"),
}


class LoginError(Exception):
    def __init__(self, code: int, message: str | None) -> None:
        super().__init__(f"error {code}: {message}")
        self.code, self.message = code, message


def salted_password(mechanism: str, password: str, salt: bytes, iterations: int) -> bytes:
    return hashlib.pbkdf2_hmac(SCRAM_HASHES[mechanism], password.encode(), salt, iterations)


@dataclass(frozen=True)
class Login:
    """Under OAUTHBEARER the password is the token."""

    user: str
    password: str
    mechanism: str = "PLAIN"

    @property
    def jaas(self) -> str:
        module = LOGIN_MODULES[self.mechanism]
        return f'{module} required username="{self.user}" password="{self.password}";'

    @property
    def http_authorization(self) -> str:
        if self.mechanism == "OAUTHBEARER":
            return f"Bearer {self.password}"
        return f"Basic {base64.b64encode(f'{self.user}:{self.password}'.encode()).decode()}"

    def converse(self, exchange: Callable[[bytes], bytes]) -> None:
        """`exchange` sends one message, and returns the broker's."""
        if self.mechanism == "PLAIN":
            exchange(f"\0{self.user}\0{self.password}".encode())
        elif self.mechanism == "OAUTHBEARER":
            # The broker says why it refuses a token, and fails the login once that is confirmed.
            if exchange(f"n,,\x01auth=Bearer {self.password}\x01\x01".encode()):
                exchange(b"\x01")
        else:
            self._scram(exchange)

    def _scram(self, exchange: Callable[[bytes], bytes]) -> None:
        algorithm = SCRAM_HASHES[self.mechanism]
        escaped = self.user.replace("=", "=3D").replace(",", "=2C")
        first = f"n={escaped},r={secrets.token_hex(12)}"
        challenge = exchange(f"n,,{first}".encode()).decode()
        offer = dict(part.split("=", 1) for part in challenge.split(","))
        salt, iterations = base64.b64decode(offer["s"]), int(offer["i"])
        salted = salted_password(self.mechanism, self.password, salt, iterations)
        final = f"c=biws,r={offer['r']}"
        transcript = f"{first},{challenge},{final}".encode()

        client_key = hmac.digest(salted, b"Client Key", algorithm)
        signature = hmac.digest(hashlib.new(algorithm, client_key).digest(), transcript, algorithm)
        proof = bytes(a ^ b for a, b in zip(client_key, signature, strict=True))
        verifier = exchange(f"{final},p=".encode() + base64.b64encode(proof))
        expected = hmac.digest(hmac.digest(salted, b"Server Key", algorithm), transcript, algorithm)
        assert verifier == b"v=" + base64.b64encode(expected), "the broker's signature is wrong"
