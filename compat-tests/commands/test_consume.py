"""`klamm consume`, on its own and in a group."""

import signal
import subprocess

import pytest

from harness import calls
from harness.batches import COMPRESSORS, Record, build_batch
from harness.clients import CLIENTS
from harness.groups import GroupScene
from harness.transactions import Transactor


@pytest.fixture
def digits(wire, name):
    """A topic whose first partition holds 0 to 9, a second apart, and whose second holds x."""
    calls.create_topic(wire, name, 2, {"retention.ms": -1})
    calls.produce(wire, name, [Record(b"%d" % n, timestamp=1000 * n) for n in range(10)], 0)
    calls.produce(wire, name, [Record(b"x", timestamp=0)], 1)
    return name


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--from-beginning --until-end", "0123456789x"),
        ("--until-end", ""),
        ("--from-beginning -e --partition 1", "x"),
        ("--offset 7 -p 0 -e", "789"),
        ("--offset -2 -e", "89x"),
        ("--since 1970-01-01T00:00:06.5Z -e", "789"),
        ("--since 1h -e", ""),
        ("--offset 3 -p 0 --max-messages 2", "34"),
    ],
)
def test_reading_starts_and_stops_where_it_is_told(klamm, digits, options, expected):
    assert sorted(klamm("consume", digits, *options.split()).split()) == list(expected)


def test_what_does_not_exist_is_named(klamm, wire, digits):
    assert "does not exist" in klamm.error("consume", f"{digits}-typo")
    assert calls.describe_topic(wire, f"{digits}-typo").error_code == 3
    assert "no offset 11: it runs from 0 to 10" in klamm.error("consume", digits, "-o", 11, "-p", 0)


def test_every_codec_is_read(klamm, wire, name):
    calls.create_topic(wire, name)
    for codec in COMPRESSORS:
        calls.succeeded(calls.produce_raw(wire, name, build_batch([codec.encode()], codec)))
    assert klamm("consume", name, "--from-beginning", "-e").split() == list(COMPRESSORS)


def test_json_keeps_nulls_headers_and_bytes_that_are_not_text(klamm, wire, name):
    calls.create_topic(wire, name, configs={"retention.ms": -1})
    headers = [("h", "é".encode()), ("h", None)]
    calls.produce(wire, name, [Record(b"\xff\0", None, headers, 5), Record(None, b"k")])

    assert klamm.json("consume", name, "--from-beginning", "-n", 1) == {
        "topic": name,
        "partition": 0,
        "offset": 0,
        "timestamp": 5,
        "key": None,
        "value": {"base64": "/wA="},
        "headers": [["h", "é"], ["h", None]],
    }
    assert klamm("consume", name, "-o", 1, "-e", "--key-separator", "=") == "k=null\n"


def test_a_partition_that_is_added_is_read_from_its_start(klamm, wire, digits):
    with klamm.start("consume", digits, "--from-beginning") as consumer:
        consumer.wait_for_lines(11)
        klamm("topic", "alter", digits, "--partitions", 3)
        klamm("produce", digits, "--partition", 2, stdin="new")
        consumer.wait_for_lines(12)
    assert consumer.lines[11:] == ["new"]


def test_a_closed_pipe_ends_it_quietly_and_commits_nothing_unprinted(klamm, wire, digits):
    command = klamm.command("consume", digits, "--from-beginning", "--group", digits)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as consumer:
        consumer.stdout.close()
        assert (consumer.stderr.read(), consumer.wait()) == (b"", 0)
    assert not any(calls.committed_offsets(wire, digits, digits).values())


def test_a_group_resumes_just_after_the_last_record_printed(klamm, wire, digits):
    reading = ["consume", digits, "--group", digits, "--from-beginning"]

    first, rest = klamm(*reading, "-n", 4).split(), klamm(*reading, "--until-end").split()

    assert (len(first), sorted(first + rest)) == (4, list("0123456789x"))
    assert calls.committed_offsets(wire, digits, digits) == {0: 10, 1: 1}
    assert calls.describe_group(wire, digits).group_state == "Empty"


@pytest.mark.parametrize("leader", ["klamm", "librdkafka"])
def test_it_shares_a_group_with_another_client(klamm, broker, name, leader):
    scene = GroupScene(broker, name)
    client = next(client for client in CLIENTS if client.name == "confluent-kafka")
    starters = [
        lambda: klamm.start("consume", name, "--group", name, "--from-beginning", "--json"),
        lambda: client.consume(broker, name, name),
    ]
    start_first, start_second = starters if leader == "klamm" else reversed(starters)
    with start_first() as first:
        scene.wait_until_shared_by(1)
        scene.pass_wave()
        with start_second() as second:
            scene.wait_until_shared_by(2)
            scene.pass_wave()
            ours, theirs = (first, second) if leader == "klamm" else (second, first)
            ours.finish(by=signal.SIGINT)
            scene.wait_until_shared_by(1)
            scene.pass_wave()
            theirs.finish()

    assert sorted(r["value"] for r in first.records + second.records) == sorted(scene.written)


def test_markers_are_passed_over_and_only_what_is_committed_can_be_asked_for(klamm, wire, name):
    calls.create_topic(wire, name)
    producer = Transactor(wire, name, is_implicit=True)
    for value, commit in [(b"aborted", False), (b"committed", True)]:
        producer.send(name, value)
        producer.finish(commit)
    producer.send(name, b"open")

    reading = ["consume", name, "--from-beginning", "--until-end"]
    assert klamm(*reading) == "aborted\ncommitted\nopen\n"
    assert klamm(*reading, "--read-committed") == "committed\n"
