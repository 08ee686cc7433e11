"""`klamm produce`, checked by reading the log over the wire."""

import codecs
import json
import subprocess

import pytest
from confluent_kafka import murmur2

from harness import calls
from harness.batches import CODECS
from harness.commands import Klamm
from harness.waiting import wait_for


def values(wire, topic, partition=0):
    return [record.value for record in calls.read_records(wire, topic, partition)]


def test_a_first_message_needs_no_preparation(klamm, name):
    assert klamm("produce", name, stdin="hello\n") == ""
    with klamm.start("consume", name, "--from-beginning") as consumer:
        consumer.wait_for_lines(1)
    assert consumer.lines == ["hello"]


@pytest.mark.parametrize("codec", CODECS)
def test_batches_are_compressed_and_idempotent(klamm, wire, name, codec):
    lines = [f"line {number}" for number in range(3000)]

    summary = klamm.json("produce", name, "-z", codec, "--batch-size", 2000, stdin="\n".join(lines))

    assert summary == {"topic": name, "records": 3000}
    assert values(wire, name) == [line.encode() for line in lines]
    for batch in calls.read_batches(wire, name):
        assert (batch.codec, batch.base_sequence) == (codec, batch.base_offset)


@pytest.mark.parametrize("option", ["--acks=0", "--acks=1", "--no-idempotence"])
def test_weaker_guarantees_need_no_producer_id(klamm, wire, name, option):
    calls.create_topic(wire, name)
    klamm("produce", name, option, stdin="a\nb\n")
    assert values(wire, name) == [b"a", b"b"]
    assert {batch.producer_id for batch in calls.read_batches(wire, name)} == {-1}


def test_keys_go_to_the_partition_that_other_clients_choose(klamm, wire, name):
    calls.create_topic(wire, name, 7)
    keys = ["é" * (number % 5) + str(number) for number in range(100)]

    klamm("produce", name, "--key-separator", "=>", stdin="".join(f"{k}=>v\n" for k in keys))

    found = {r.key: p for p in range(7) for r in calls.read_records(wire, name, p)}
    assert found == {key: murmur2(key, 7) for key in map(str.encode, keys)}


def test_headers_nulls_and_a_fixed_partition(klamm, wire, name):
    calls.create_topic(wire, name, 3)
    options = ["-k", ":", "--null-marker", "NULL", "-H", "a=1", "-H", "a=x=y", "-p", 2]

    klamm("produce", name, *options, stdin="k:v:w\nk:NULL\nNULL:\n")

    records = calls.read_records(wire, name, 2)
    assert [(r.key, r.value) for r in records] == [(b"k", b"v:w"), (b"k", None), (None, b"")]
    assert records[0].headers == [("a", b"1"), ("a", b"x=y")]
    assert "no partition 3, only 0 to 2" in klamm.error("produce", name, "-p", 3, stdin="x")


@pytest.mark.parametrize(
    "saved",
    [
        "größe\nb".encode(),
        "größe\r \t\rb\r".encode(),
        "größe\r\n\r\nb\r\n\r\n".encode("utf-8-sig"),
        codecs.BOM_UTF16_LE + "größe\r\nb\r\n".encode("utf-16-le"),
    ],
    ids=["no-last-newline", "old-mac", "notepad", "powershell"],
)
def test_a_file_gives_the_same_records_however_it_was_saved(klamm, wire, name, tmp_path, saved):
    (tmp_path / "input.txt").write_bytes(saved)
    klamm("produce", name, tmp_path / "input.txt")
    assert values(wire, name) == ["größe".encode(), b"b"]


def test_bytes_that_are_not_text_and_blank_lines_can_be_kept(klamm, wire, name):
    subprocess.run(
        klamm.command("produce", name, "--keep-blank"), input=b"a\xff\0\n\nb\n", check=True
    )
    assert values(wire, name) == [b"a\xff\0", b"", b"b"]


def test_a_bad_line_is_named_and_everything_before_it_is_written(klamm, wire, name):
    error = klamm.error("produce", name, "-k", ":", stdin="a:1\n\nb:2\nc\nd:4\n")
    assert error == 'error: line 4: there is no key separator ":"; records written: 2'
    assert values(wire, name) == [b"1", b"2"]


def test_a_record_that_the_broker_refuses_fails_the_command(klamm, wire, name):
    calls.create_topic(wire, name, configs={"max.message.bytes": 1000})
    assert "MESSAGE_TOO_LARGE" in klamm.error("produce", name, stdin="x" * 2000)
    assert "lost the connection" in klamm.error("produce", name, "--acks", 0, stdin="x" * 2000)


def test_a_broker_that_creates_no_topics_gives_a_plain_answer(start_broker):
    klamm = Klamm(start_broker({"auto.create.topics.enable": "false"}))
    assert klamm.error("produce", "typo", stdin="x") == 'error: topic "typo" does not exist'


def test_a_crash_of_the_broker_loses_repeats_and_reorders_nothing(start_broker):
    broker = start_broker()
    klamm = Klamm(broker)
    klamm("topic", "create", "numbers")
    lines = [f"{number}" for number in range(30_000)]
    reading = ["consume", "numbers", "--from-beginning", "-n", len(lines)]
    writing = ["produce", "numbers", "--batch-size", 500, "--json"]

    with klamm.start(*reading) as consumer, klamm.start(*writing) as producer:
        producer.write("\n".join(lines[:-1]) + "\n")
        wait_for("the first records", lambda: len(consumer.lines) > 500, interval=0.001)
        broker.restart(kill=True)
        producer.write(lines[-1])
        producer.finish()
        consumer.finish()

    assert json.loads(producer.lines[0])["records"] == len(lines)
    assert consumer.lines == lines
