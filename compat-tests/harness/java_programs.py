"""Runs the Java programs whose folder of peers holds all that they need."""

import os
from pathlib import Path

from .peers import QUICK_JVM, peer, program


def java_program(folder: str, main_class: str, *arguments: object, scratch: Path) -> list[str]:
    """A killed JVM leaves its temporary files behind, so they go in `scratch`."""
    return [
        program("java"),
        *QUICK_JVM,
        f"-Djava.io.tmpdir={scratch}",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        # A client warns of every attempt to reach a broker that is down.
        "-Dorg.slf4j.simpleLogger.log.org.apache.kafka.clients.NetworkClient=error",
        "-cp",
        os.pathsep.join([str(peer(folder)), str(peer(folder) / "*")]),
        main_class,
        *map(str, arguments),
    ]
