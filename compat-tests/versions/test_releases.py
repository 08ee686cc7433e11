"""`klamm.protocol.release`, and the table of releases behind it."""

import os
import re
from collections import defaultdict
from pathlib import Path

import pytest

from harness import calls
from harness.broker import HOST, Broker, free_port
from harness.clients import GENERATIONS, JAVA, JAVA_3, KAFKA_PYTHON_2, LIBRDKAFKA_2_3
from harness.commands import Klamm
from harness.peers import klamm_binary, peer, program
from harness.processes import run
from harness.samples import in_format, sample
from harness.wire import Connection, api_key

pytestmark = pytest.mark.klamm_only

# These are between brokers and controllers, which no listener for clients offers any more.
INTERNAL_KEYS = {4, 5, 6, 7, 52, 53, 54, 56, 58, 59, 62, 63, 67, 70, 73, 82}


def release_of(jar):
    return re.match(r"kafka-clients-(0\.10\.\d|\d+\.\d+)", jar)[1]


@pytest.fixture(scope="module")
def defined():
    """For each release, the versions of each API key that its own jar defines."""
    jars = [*peer("releases").glob("*.jar"), *peer("kafka").glob("kafka-clients-*.jar")]
    source = Path(__file__).with_name("ReleaseRanges.java")
    logging = os.pathsep.join(map(str, peer("kafka").glob("slf4j-*.jar")))
    found = defaultdict(dict)
    for line in run([program("java"), "-cp", logging, source, *jars]).stdout.splitlines():
        jar, key, oldest, newest = line.split()
        if int(key) not in INTERNAL_KEYS and int(oldest) <= int(newest):
            found[release_of(jar)][int(key)] = range(int(oldest), int(newest) + 1)
    assert len(found) == 30
    return found


@pytest.fixture(scope="module")
def poser(defined, tmp_path_factory):
    """A broker with a listener for each release, beside its usual one, and their ports."""
    broker = Broker("klamm", tmp_path_factory.mktemp("poser"))
    ports = {release: free_port() for release in defined}
    protocols = ["PLAINTEXT:PLAINTEXT"]
    for release, port in ports.items():
        listener = f"as_{release.replace('.', '_')}"
        broker.settings["listeners"] += f",{listener}://{HOST}:{port}"
        broker.settings[f"listener.name.{listener}.klamm.protocol.release"] = release
        protocols.append(f"{listener}:PLAINTEXT")
    broker.settings["listener.security.protocol.map"] = ",".join(protocols)
    with broker:
        yield broker, ports


def test_the_table_of_releases_is_what_their_jars_define(defined, broker):
    for release, ranges in defined.items():
        (node,) = Klamm(broker).json("broker-api-versions", "--release", release)
        listed = {api["key"]: api["release_versions"] for api in node["apis"]}
        listed = {key: range(ends[0], ends[1] + 1) for key, ends in listed.items() if ends}
        assert listed == ranges, release


def test_a_listener_offers_what_both_klamm_and_its_release_have(defined, poser):
    broker, ports = poser
    with broker.connect() as wire:
        ours = wire.advertised()
    for release, ranges in defined.items():
        common = {a: [v for v in ours[a] if v in ranges.get(api_key(a), [])] for a in ours}
        # Kafka 4 offers these without serving them.
        common["Produce"] = list(range(common["Produce"][-1] + 1))
        with Connection(HOST, ports[release]) as wire:
            offered = {api: list(versions) for api, versions in wire.advertised().items()}
        assert offered == {api: versions for api, versions in common.items() if versions}, release


@pytest.mark.parametrize("release", ["0.10.0", "0.10.2", "1.0", "2.8", "3.9", "4.0"])
def test_a_version_outside_the_release_ends_the_connection(defined, poser, release):
    broker, ports = poser
    with broker.connect() as wire:
        ours = wire.advertised()
    del ours["ApiVersions"]
    outside = [
        (a, v) for a in ours for v in ours[a] if v not in defined[release].get(api_key(a), [])
    ]

    assert outside
    for api, version in outside:
        with Connection(HOST, ports[release]) as wire:
            wire.send(api, version, **({"acks": 1} if api == "Produce" else {}))
            assert wire.is_closed_by_broker(), (api, version)


def test_the_log_names_the_release_and_the_version(start_broker):
    broker = start_broker({"klamm.protocol.release": "0.10.0"})
    with broker.connect() as wire:
        assert wire.advertised()["Fetch"] == range(3)
        wire.send("Fetch", 3)
        assert wire.is_closed_by_broker()
    broker.stop()
    assert "Kafka 0.10.0 (klamm.protocol.release) lacks Fetch version 3" in broker.log_tail()


def test_an_unknown_release_stops_the_start(tmp_path):
    settings = ["klamm.protocol.release=2.9", f"log.dirs={tmp_path}"]
    result = run([klamm_binary(), "serve", *(f"--override={s}" for s in settings)], status=1)
    assert '"2.9" is not a Kafka release from 0.10.0 to 4.4' in result.stderr


@pytest.mark.parametrize(
    ("client", "release", "magic"),
    [
        (LIBRDKAFKA_2_3, "0.10.0", 1),
        (KAFKA_PYTHON_2, "0.10.2", 1),
        (next(c for c in GENERATIONS if c.name == "java-2.8"), "0.10.0", 1),
        (JAVA_3, "0.11", 2),
        (JAVA, "2.1", 2),
    ],
    ids=str,
)
def test_a_newer_client_steps_down_to_a_listeners_release(poser, name, client, release, magic):
    broker, ports = poser
    listener = Broker("klamm", broker.folder)
    listener.address = f"{HOST}:{ports[release]}"
    records = [in_format(magic, record) for record in sample(client, 0, "lz4")]
    with broker.connect() as wire:
        calls.create_topic(wire, name)

    client.produce(listener, name, "lz4", records)
    with client.consume(listener, name, name) as consumer:
        consumer.wait_for_lines(len(records))
        consumer.finish()

    assert consumer.records == [record | {"offset": at} for at, record in enumerate(records)]


def test_a_release_is_compared_with_the_broker(broker):
    (node,) = Klamm(broker).json("broker-api-versions", "--release", "0.10.2.2")
    apis = {api["name"]: api for api in node["apis"]}
    assert (node["release"], apis["Fetch"]["usable_version"]) == ("0.10.2", 3)
    assert apis["Fetch"]["only_in_broker"]["versions"] == list(range(4, 19))
    assert apis["InitProducerId"]["only_in_broker"]["features"] == ["idempotence"]

    gains, losses = Klamm(broker)("broker-api-versions", "--release", "4.0").split("Only Kafka 4.0")
    assert re.search(r"\nFetch +0-3,18 +17 +message format 0, message format 1\n", gains)
    assert re.search(r"\nCreateDelegationToken +1-3 +none", losses)
