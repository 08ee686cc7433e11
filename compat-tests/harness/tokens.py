"""An issuer of signed tokens, which publishes its keys and takes client credentials over HTTP."""

import base64
import json
import subprocess
import threading
import time
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self

from .broker import HOST
from .certificates import openssl
from .logins import MECHANISMS
from .peers import program

NAME, AUDIENCE = "https://issuer.test", "kafka"
HANDLERS = "org.apache.kafka.common.security.oauthbearer"
MODULE = f"{HANDLERS}.OAuthBearerLoginModule required;"


def encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class Issuer:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.published: list[dict[str, str]] = []
        # The token that each client id and secret gets.
        self.grants: dict[tuple[str, str], str] = {}
        self.new_key("first")
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self.answer(200, {"keys": issuer.published})

            def do_POST(self) -> None:
                self.rfile.read(int(self.headers["Content-Length"]))
                pair = base64.b64decode(self.headers["Authorization"].split()[1]).decode()
                client, _, secret = pair.partition(":")
                token = issuer.grants.get((client, secret))
                self.answer(200 if token else 401, {"access_token": token})

            def answer(self, status: int, content: object) -> None:
                body = json.dumps(content).encode()
                self.send_response_only(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        self._server = ThreadingHTTPServer((HOST, 0), Handler)
        self.url = f"http://{HOST}:{self._server.server_port}/"

    def new_key(self, name: str, *, is_published: bool = True) -> None:
        openssl("genrsa", "-out", self.folder / name, 2048)
        modulus = openssl("rsa", "-in", self.folder / name, "-noout", "-modulus").partition("=")[2]
        if is_published:
            key = {"kty": "RSA", "kid": name, "n": encoded(bytes.fromhex(modulus)), "e": "AQAB"}
            self.published.append(key)

    def token(
        self, user: str, *, key: str = "first", claims: Mapping[str, object] | None = None
    ) -> str:
        """It lasts an hour. A claim of None is left out."""
        now = int(time.time())
        usual = {"sub": user, "iss": NAME, "aud": AUDIENCE, "iat": now, "exp": now + 3600}
        said = {name: it for name, it in {**usual, **(claims or {})}.items() if it is not None}
        parts = [{"alg": "RS256", "kid": key}, said]
        text = ".".join(encoded(json.dumps(part).encode()) for part in parts)
        sign = [program("openssl"), "dgst", "-sha256", "-sign", str(self.folder / key)]
        return f"{text}.{encoded(subprocess.check_output(sign, input=text.encode()))}"

    def settings(self, *listeners: str) -> dict[str, object]:
        """For a broker whose `listeners` take these tokens, and passwords too."""
        settings: dict[str, object] = {
            "sasl.oauthbearer.jwks.endpoint.url": self.url,
            "sasl.oauthbearer.expected.audience": AUDIENCE,
            "sasl.oauthbearer.expected.issuer": NAME,
        }
        for prefix in (f"listener.name.{name.lower()}" for name in listeners):
            settings |= {
                f"{prefix}.sasl.enabled.mechanisms": ",".join(MECHANISMS),
                f"{prefix}.oauthbearer.sasl.jaas.config": MODULE,
                f"{prefix}.oauthbearer.sasl.server.callback.handler.class": (
                    f"{HANDLERS}.OAuthBearerValidatorCallbackHandler"
                ),
            }
        return settings

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
