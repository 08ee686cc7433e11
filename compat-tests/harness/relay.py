"""A TCP relay in front of a broker, which a test can cut, silence and slow down.

source = Broker("klamm", folder)
with Relay(source) as relay, source:
    ...  # Whoever starts from `relay.address` stays behind the relay.
"""

import socket
import threading
import time
from contextlib import suppress
from typing import Self

from .broker import Broker, free_port


class _Passage:
    """One connection through the relay."""

    def __init__(self, client: socket.socket, server: socket.socket) -> None:
        self.client, self.server = client, server
        self.is_forgotten = False

    def close(self) -> None:
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Relay:
    def __init__(self, node: Broker, listener: str = "RELAYED") -> None:
        """Gives the node, which has not started, one more listener that advertises the relay."""
        self._target = (node.host, free_port())
        self._socket = socket.create_server((node.host, free_port()))
        self.address = f"{node.host}:{self._socket.getsockname()[1]}"
        self._add_listener(node, listener)
        self._lock = threading.Lock()
        self._passages: set[_Passage] = set()
        self._flows = threading.Event()
        self._flows.set()
        self._is_cut = False
        self._delay = 0.0
        self._tears_over_bytes: int | None = None
        self.torn_replies = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def _add_listener(self, node: Broker, name: str) -> None:
        settings, protocols = node.settings, "listener.security.protocol.map"
        settings.setdefault(protocols, "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT")
        for key, entry in {
            "listeners": f"{name}://{node.host}:{self._target[1]}",
            "advertised.listeners": f"{name}://{self.address}",
            protocols: f"{name}:PLAINTEXT",
        }.items():
            settings[key] = f"{settings[key]},{entry}"

    def cut(self) -> None:
        """Ends every connection, and each new one at once."""
        with self._lock:
            self._is_cut = True
            for passage in self._passages:
                passage.close()

    def black_hole(self) -> None:
        """Connections stay open and new ones are taken, but nothing passes."""
        self._flows.clear()

    def forget(self) -> None:
        """The present connections fall silent for good, as when a firewall loses its state."""
        with self._lock:
            for passage in self._passages:
                passage.is_forgotten = True

    def delay(self, seconds: float) -> None:
        """Holds each piece for that long, in either direction."""
        self._delay = seconds

    def tear(self, over_bytes: int) -> None:
        """Passes half of the broker's next piece of that size, and ends its connection."""
        self._tears_over_bytes = over_bytes

    def heal(self) -> None:
        self._is_cut, self._delay = False, 0
        self._flows.set()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._socket.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError), socket.create_connection(self._target) as server:
            passage = _Passage(client, server)
            with self._lock:
                if self._is_cut:
                    return
                self._passages.add(passage)
            replies = threading.Thread(target=self._pump, args=(passage, server, client))
            replies.start()
            self._pump(passage, client, server)
            replies.join()
            with self._lock:
                self._passages.remove(passage)

    def _pump(self, passage: _Passage, sender: socket.socket, receiver: socket.socket) -> None:
        with suppress(OSError):
            receiver.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while piece := sender.recv(1 << 20):
                time.sleep(self._delay)
                self._flows.wait()
                if sender is passage.server and self._tears(piece):
                    receiver.sendall(piece[: len(piece) // 2])
                    break
                if not passage.is_forgotten:
                    receiver.sendall(piece)
        self._flows.wait()
        if not passage.is_forgotten:
            passage.close()

    def _tears(self, piece: bytes) -> bool:
        with self._lock:
            if self._tears_over_bytes is None or len(piece) <= self._tears_over_bytes:
                return False
            self._tears_over_bytes = None
            self.torn_replies += 1
            return True

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        self.cut()
        self._flows.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
