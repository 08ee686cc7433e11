"""The `klamm` commands against real Kafka 0.10 brokers, and against Klamm posing as them."""

import json
import struct
import time

import pytest

from harness import calls
from harness.broker import Broker, ZooKeeperKafka
from harness.commands import Klamm
from harness.messages import OLD_CODECS, build_message_set, parse_message_set
from harness.peers import KAFKA_3
from harness.processes import run
from harness.waiting import wait_for

pytestmark = pytest.mark.klamm_only

OLDEST, LATER = "0.10.0.1", "0.10.2.0"


@pytest.fixture(scope="module", params=[OLDEST, LATER])
def release(request):
    return request.param


@pytest.fixture(scope="module")
def real(release, tmp_path_factory):
    with ZooKeeperKafka(tmp_path_factory.mktemp("real"), release) as broker:
        yield broker


@pytest.fixture(scope="module")
def posing(release, tmp_path_factory):
    settings = {"klamm.protocol.release": release}
    with Broker("klamm", tmp_path_factory.mktemp("posing"), settings) as broker:
        yield broker


@pytest.fixture(params=["real", "posing"])
def old(request, real, posing):
    return real if request.param == "real" else posing


@pytest.fixture
def klamm(old):
    return Klamm(old)


def read(klamm, topic, *options):
    return [json.loads(line) for line in klamm("consume", topic, "--json", *options).splitlines()]


def assert_offers_alike(real, posing):
    with real.connect() as theirs, posing.connect() as ours:
        offered, expected = ours.advertised(), theirs.advertised()
    # Only brokers ever sent version 0.
    offered.pop("WriteTxnMarkers", None)
    assert offered == {api: expected[api] for api in offered}
    return expected.keys() - offered.keys()


def test_a_posed_release_offers_the_real_ones_ranges(real, posing):
    lacking = assert_offers_alike(real, posing)
    between_brokers = {"LeaderAndIsr", "StopReplica", "UpdateMetadata", "ControlledShutdown"}
    assert lacking == between_brokers


def test_a_too_new_api_versions_is_refused_in_the_same_bytes(real, posing):
    def refusal(broker):
        with broker.connect() as wire:
            wire.socket.sendall(struct.pack(">ihhih", 16, 18, 3, 5, -1) + b"\0\2a\2b\0")
            return wire.receive_frame()

    assert refusal(posing) == refusal(real)


def test_api_versions_are_listed_with_the_usable_one(klamm, release):
    newest = 2 if release == OLDEST else 3
    listing = klamm("broker-api-versions").splitlines()
    assert f"\tFetch(1): 0 to {newest} [usable: {newest}]," in listing
    assert "\tInitProducerId(22): UNSUPPORTED," in listing


@pytest.mark.parametrize("codec", OLD_CODECS)
def test_records_go_in_and_come_out(klamm, old, name, codec):
    began = int(time.time() * 1000)
    lines = "".join(f"k{n}:v{n}\n" for n in range(500))
    klamm("produce", name, "-k", ":", "-z", codec, "--batch-size", 2_000, stdin=lines)

    records = read(klamm, name, "--offset", 7, "--until-end")

    assert [(r["offset"], r["key"], r["value"]) for r in records] == [
        (n, f"k{n}", f"v{n}") for n in range(7, 500)
    ]
    assert all(began <= record["timestamp"] <= time.time() * 1000 for record in records)
    with old.connect() as wire:
        ask = {"topic": name, "partitions": [{"partition_max_bytes": 1 << 20}]}
        stored = wire.call("Fetch", 2, topics=[ask]).responses[0].partitions[0].records
    assert {message.codec for message in parse_message_set(stored)} == {codec}


def test_what_a_format_0_client_wrote_is_read(klamm, old, name):
    klamm("produce", name, stdin="first\n")
    with old.connect() as wire:
        messages = build_message_set(0, [b"second", b"third"], "lz4")
        calls.succeeded(calls.produce_raw(wire, name, messages, version=0))
    assert klamm("consume", name, "--from-beginning", "-e") == "first\nsecond\nthird\n"


def test_a_group_commits_and_is_described_and_reset(klamm, name):
    klamm("produce", name, stdin="a\nb\nc\n")
    assert klamm("consume", name, "--group", name, "--from-beginning", "-n", 2) == "a\nb\n"

    (progress,) = klamm.json("group", "describe", name)["offsets"]
    assert (progress["committed_offset"], progress["lag"]) == (2, 1)

    klamm("group", "reset-offsets", name, "--topic", name, "--shift-by", -1)
    with klamm.start("consume", name, "--group", name) as member:
        member.wait_for_lines(2)
        assert name in [group["group"] for group in klamm.json("group", "list")]
        assert len(klamm.json("group", "describe", name)["members"]) == 1
    assert member.lines == ["b", "c"]


def test_a_topic_is_described_and_asking_creates_none(klamm, name):
    assert "does not exist" in klamm.error("topic", "describe", f"{name}-absent")
    klamm("produce", name, stdin="a\nb\n")

    topic = klamm.json("topic", "describe", name)

    assert (topic["configs"], topic["partitions"][0]["end_offset"]) == (None, 2)
    names = [topic["topic"] for topic in klamm.json("topic", "list")]
    assert name in names and f"{name}-absent" not in names


def test_topics_are_made_and_deleted_and_times_found_from_0_10_1_on(klamm, release, name):
    if release == OLDEST:
        missing = "the broker does not serve CreateTopics, which came with Kafka 0.10.1"
        assert klamm.error("topic", "create", name).endswith(missing)
        klamm("produce", name, stdin="a\n")
        error = klamm.error("consume", name, "--since", "1h")
        assert "ListOffsets" in error and "came with Kafka 0.10.1" in error
        return
    klamm("topic", "create", name, "--partitions", 2, "--config", "retention.ms=99999999")
    klamm("produce", name, "--partition", 1, stdin="a\n")
    assert klamm("consume", name, "--since", "1h", "--until-end") == "a\n"
    klamm("topic", "delete", name)
    wait_for("the topic to go", lambda: name not in klamm("topic", "list"))


@pytest.mark.parametrize(
    ("command", "api", "since"),
    [
        ("topic alter TOPIC --partitions 2", "CreatePartitions", "1.0"),
        ("topic alter TOPIC --config retention.ms=1", "AlterConfigs", "0.11"),
        ("topic describe TOPIC --all-configs", "DescribeConfigs", "0.11"),
        ("topic delete-records TOPIC --all", "DeleteRecords", "0.11"),
        ("group delete TOPIC", "DeleteGroups", "1.1"),
        ("produce TOPIC --header a=b", "Produce", "0.11"),
        ("produce TOPIC --compression zstd", "Produce", "2.1"),
    ],
)
def test_a_missing_api_is_named(klamm, name, command, api, since):
    klamm("produce", name, stdin="a\n")
    error = klamm.error(*command.replace("TOPIC", name).split(), stdin="b\n")
    assert f" {api}" in error and f"which came with Kafka {since}" in error
    assert klamm("consume", name, "--from-beginning", "--until-end") == "a\n"


def test_the_load_generator_runs(klamm, name):
    assert klamm.json("bench", "produce", name, "--records", 3_000)["records"] == 3_000
    assert klamm.json("bench", "consume", name)["records"] == 3_000


def test_a_message_over_the_usual_fetch_limit_is_read(start_broker):
    settings = {"klamm.protocol.release": "0.10.0", "message.max.bytes": 8 << 20}
    klamm, lines = Klamm(start_broker(settings)), f"a\n{'x' * (5 << 20)}\nb\n"
    klamm("produce", "large", stdin=lines)
    assert klamm("consume", "large", "--from-beginning", "--until-end") == lines


@pytest.mark.parametrize("between", ["0.11", "1.0", "1.1", "2.2", "2.8"])
def test_settings_are_changed_one_at_a_time_on_later_releases(start_broker, between):
    klamm = Klamm(start_broker({"klamm.protocol.release": between, "log.retention.bytes": 1 << 40}))
    klamm("topic", "create", "orders", "-c", "retention.ms=90000", "-c", "segment.ms=80000")
    klamm("topic", "alter", "orders", "-c", "max.message.bytes=700", "--delete-config=segment.ms")
    klamm("produce", "orders", "--header", "a=b", stdin="value\n")

    configs = klamm.json("topic", "describe", "orders")["configs"]
    assert configs == {"retention.ms": "90000", "max.message.bytes": "700"}
    assert read(klamm, "orders", "--from-beginning", "-e")[0]["headers"] == [["a", "b"]]


def test_kafka_3_9_has_the_ranges_that_are_posed_and_cannot_list_its_clients(start_broker):
    real = start_broker(kind="kafka", release=KAFKA_3)
    assert "Fetch" not in assert_offers_alike(real, start_broker({"klamm.protocol.release": "3.9"}))
    assert "only Klamm can list" in run(Klamm(real).command("clients"), status=1).stderr
