"""A connection that sends any version of any API.

with broker.connect() as wire:
    reply = wire.call("Metadata", 12, topics=[{"name": "orders"}])
    assert reply.topics[0].error_code == 0
"""

import socket
import ssl
import struct
from collections import deque
from typing import Any, Self

from .codec import Codec, Message, Reader, WireError, definitions, versions
from .logins import Login, LoginError


def api_key(api: str) -> int:
    return int(definitions()[f"{api}Request"]["apiKey"])


def api_name(key: int) -> str:
    messages = definitions().values()
    name = next(m["name"] for m in messages if m["type"] == "request" and m["apiKey"] == key)
    return str(name).removesuffix("Request")


def kafka_versions(api: str) -> range:
    """The versions that Apache Kafka defines."""
    return versions(definitions()[f"{api}Request"]["validVersions"])


def request_frame(
    api: str, version: int, body: bytes, correlation_id: int = 0, client_id: str | None = "wire"
) -> bytes:
    """A size prefix and a header, in front of a body that may be anything."""
    header = Codec("RequestHeader", 2 if Codec(f"{api}Request", version).flexible else 1).encode(
        {
            "request_api_key": api_key(api),
            "request_api_version": version,
            "correlation_id": correlation_id,
            "client_id": client_id,
        }
    )
    return struct.pack(">i", len(header) + len(body)) + header + body


class Connection:
    def __init__(
        self,
        host: str,
        port: int,
        timeout: float = 60,
        *,
        tls: ssl.SSLContext | None = None,
        login: Login | None = None,
        source: str = "",
    ) -> None:
        self.socket = socket.create_connection(
            (host, port), timeout, (source, 0) if source else None
        )
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.client_id: str | None = "wire"
        self._correlation_id = 0
        self._awaited: deque[tuple[int, str, int]] = deque()
        self.last_frame = b""
        try:
            if tls:
                self.socket = tls.wrap_socket(self.socket, server_hostname=host)
            if login:
                self.log_in(login)
        except BaseException:
            self.socket.close()
            raise

    def log_in(self, login: Login, handshake_version: int = 1, version: int = 2) -> int:
        """Returns the session's lifetime in milliseconds, or 0. Called again, it re-authenticates.

        After version 0 of the handshake a refusal has no code: the broker hangs up.
        """
        lifetime = 0

        def bare(token: bytes) -> bytes:
            self.socket.sendall(struct.pack(">i", len(token)) + token)
            return self.receive_frame()

        def wrapped(token: bytes) -> bytes:
            nonlocal lifetime
            reply = self.call("SaslAuthenticate", version, auth_bytes=token)
            if reply.error_code:
                raise LoginError(reply.error_code, reply.error_message)
            lifetime = reply.get("session_lifetime_ms", 0)
            return bytes(reply.auth_bytes)

        offer = self.call("SaslHandshake", handshake_version, mechanism=login.mechanism)
        if offer.error_code:
            raise LoginError(offer.error_code, f"the broker offers {offer.mechanisms}")
        login.converse(wrapped if handshake_version else bare)
        return lifetime

    def call(self, api: str, version: int, /, **fields: Any) -> Message:
        self.send(api, version, **fields)
        return self.receive()

    def send(self, api: str, version: int, /, **fields: Any) -> None:
        """Sends without waiting; `receive` gives the replies in order."""
        self._correlation_id += 1
        body = Codec(f"{api}Request", version).encode(fields)
        self.socket.sendall(request_frame(api, version, body, self._correlation_id, self.client_id))
        if not (api == "Produce" and fields.get("acks", 0) == 0):
            self._awaited.append((self._correlation_id, api, version))

    def receive(self) -> Message:
        correlation_id, api, version = self._awaited.popleft()
        codec = Codec(f"{api}Response", version)
        reader = Reader(self.receive_frame())
        header = Codec("ResponseHeader", int(codec.flexible and api != "ApiVersions")).read(reader)
        if header.correlation_id != correlation_id:
            raise WireError(f"reply {header.correlation_id} came in place of {correlation_id}")
        return codec.decode(reader.take(reader.remaining))

    def receive_frame(self) -> bytes:
        """The next frame, without its size prefix."""
        (size,) = struct.unpack(">i", self._receive_exactly(4))
        self.last_frame = self._receive_exactly(size)
        return self.last_frame

    def _receive_exactly(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (piece := self.socket.recv(min(size - len(data), 1 << 20))):
                raise ConnectionResetError("the broker closed the connection")
            data += piece
        return bytes(data)

    def is_closed_by_broker(self) -> bool:
        """Waits for the broker's next move, and tells whether it was to hang up."""
        # TLS cannot peek, so there the first byte of a reply is lost.
        flags = 0 if isinstance(self.socket, ssl.SSLSocket) else socket.MSG_PEEK
        try:
            return not self.socket.recv(1, flags)
        except (ConnectionResetError, ssl.SSLError):
            return True

    def advertised(self) -> dict[str, range]:
        """The versions that the broker offers, by API name."""
        offers = self.call("ApiVersions", 0).api_keys
        return {api_name(o.api_key): range(o.min_version, o.max_version + 1) for o in offers}

    def modern_versions(self, api: str) -> list[int]:
        """Those of the offered versions that Kafka 4 has kept."""
        return [version for version in self.advertised()[api] if version in kafka_versions(api)]

    def close(self) -> None:
        self.socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
