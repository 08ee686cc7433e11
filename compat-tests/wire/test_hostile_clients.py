"""Bad input costs its sender a request or a connection, and nobody else anything."""

import contextlib
import random
import re
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import zstandard

from harness import calls
from harness.batches import COMPRESSORS, build_batch
from harness.codec import Codec
from harness.waiting import wait_for
from harness.wire import request_frame

pytestmark = pytest.mark.klamm_only

MIB = 1 << 20
TOO_LARGE, INVALID_RECORD = 10, 87


def peak_memory(broker):
    return 1024 * int(
        re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{broker.pid}/status").read_text())[1]
    )


def metric(broker, series):
    return broker.metrics().get(series, 0)


def assert_serves(broker, size=500_000):
    with broker.connect() as wire:
        wire.call("Metadata", 1, topics=[{"name": "bystander"}])
        offset = calls.produce(wire, "bystander", [bytes(size)])
        assert calls.fetch(wire, "bystander", offset).records


MALFORMED = {
    "two billion topics": request_frame("Metadata", 1, struct.pack(">i", 2_000_000_000)),
    "two billion compact topics": request_frame("Metadata", 12, b"\xff\xff\xff\xff\x07"),
    "too many real topics": request_frame(
        "Metadata", 1, struct.pack(">i", 300_000) + bytes(600_000)
    ),
    "a flood of tags": request_frame(
        "Metadata", 12, b"\x00\x00\x00\xa0\x8d\x06" + b"\x05\x00" * 100_000
    ),
    "a string past the end": request_frame("Metadata", 1, struct.pack(">ih", 1, 30_000)),
    "a name that is not text": request_frame("Metadata", 1, struct.pack(">ih", 1, 1) + b"\xff"),
    "no body": request_frame("Fetch", 12, b""),
    "three bytes": struct.pack(">i", 3) + b"abc",
    "no bytes": struct.pack(">i", 0),
    "a negative size": struct.pack(">i", -5),
    "two gibibytes": struct.pack(">i", 2**31 - 1),
    "HTTP": b"GET / HTTP/1.1\r\n\r\n",
    "TLS": b"\x16\x03\x01\x02\x00\x01",
}


@pytest.mark.parametrize("fault", MALFORMED)
def test_a_malformed_frame_ends_its_connection_after_the_earlier_replies(broker, wire, fault):
    wire.send("ApiVersions", 0)
    wire.socket.sendall(MALFORMED[fault])
    assert wire.receive().api_keys
    assert wire.is_closed_by_broker()
    assert_serves(broker)


def test_random_damage_to_requests_of_every_api_harms_nobody(start_broker):
    broker, rng = start_broker(), random.Random(1)
    with broker.connect() as wire:
        offered = wire.advertised()
    answered = 0
    for api, versions in offered.items():
        for _ in range(40):
            version = rng.choice(versions)
            body = bytearray(Codec(f"{api}Request", version).encode({}) + bytes(30))
            for _ in range(rng.randrange(6)):
                body[rng.randrange(len(body))] = rng.choice([0, 1, 1, 2, 2, 3, 0x7F, 0x80, 0xFF])
            with broker.connect() as wire:
                wire.socket.settimeout(0.05)
                wire.socket.sendall(request_frame(api, version, bytes(body)))
                with contextlib.suppress(TimeoutError):
                    answered += not wire.is_closed_by_broker()
    assert answered > 5 * len(offered)
    assert metric(broker, 'klamm_connections_dropped_total{reason="broker_fault"}') == 0, (
        broker.log_tail()
    )
    assert_serves(broker)


def test_many_bombs_at_once_cost_the_memory_of_one(start_broker):
    broker = start_broker(
        {"klamm.batch.max.decompressed.bytes": 32 * MIB, "message.max.bytes": 8 * MIB}
    )
    assert_serves(broker)
    zeros = bytes(100 * MIB)
    bombs = [
        build_batch([b"x"], c, payload=COMPRESSORS[c](zeros)) for c in COMPRESSORS if c != "none"
    ]
    widest = zstandard.ZstdCompressionParameters(window_log=27, write_content_size=False)
    stream = zstandard.ZstdCompressor(compression_params=widest).compressobj()
    bombs.append(build_batch([b"x"], "zstd", payload=stream.compress(zeros) + stream.flush()))
    before = peak_memory(broker)

    def send(bomb):
        with broker.connect() as wire:
            return calls.produce_raw(wire, "bystander", bomb).error_code

    with ThreadPoolExecutor(12) as threads:
        assert set(threads.map(send, bombs * 2)) == {TOO_LARGE}
    assert peak_memory(broker) - before < 250 * MIB
    assert_serves(broker)


def test_counts_inside_a_batch_are_not_believed(broker, wire):
    assert_serves(broker)
    records = build_batch([b"x"], record_count=2_000_000_000, last_offset_delta=1_999_999_999)
    headers = build_batch([b"x"], payload=b"\x14\x00\x00\x00\x01\x01\xfe\xff\xff\xff\x0e")
    gibibyte = build_batch([b"x"], "snappy", payload=b"\x80\x80\x80\x80\x04\x00")
    for batch in (records, headers, gibibyte):
        assert calls.produce_raw(wire, "bystander", batch).error_code == INVALID_RECORD


def test_declared_sizes_take_no_memory_and_a_silent_half_request_is_dropped(start_broker):
    broker = start_broker({"klamm.request.read.timeout.ms": 1_000})
    before = peak_memory(broker)
    liars = [broker.connect() for _ in range(200)]
    for liar in liars:
        liar.socket.sendall(struct.pack(">i", 100 * MIB) + b"half")
    assert_serves(broker)
    assert all(liar.is_closed_by_broker() for liar in liars)
    assert peak_memory(broker) - before < 32 * MIB
    wait_for("the reason", lambda: "klamm.request.read.timeout.ms" in broker.log_tail())


def test_those_who_hoard_request_memory_lose_it_to_those_who_use_it(start_broker):
    limits = {"queued.max.request.bytes": 8 * MIB, "socket.request.max.bytes": 8 * MIB}
    broker = start_broker(limits | {"klamm.request.read.timeout.ms": 600_000})
    before = peak_memory(broker)

    def hoard(wire):
        with contextlib.suppress(ConnectionError):
            wire.socket.sendall(struct.pack(">i", 8 * MIB) + bytes(7 * MIB))

    hoarders = [broker.connect() for _ in range(20)]
    with ThreadPoolExecutor(len(hoarders)) as threads:
        list(threads.map(hoard, hoarders))
    assert_serves(broker)
    wait_for("all but one to be dropped", lambda: metric(broker, "klamm_connections") <= 1)
    assert peak_memory(broker) - before < 64 * MIB


def test_a_client_that_never_reads_holds_no_memory_and_is_dropped(start_broker):
    broker = start_broker({"klamm.reply.write.timeout.ms": 1_000})
    for _ in range(30):
        assert_serves(broker, size=1_000_000)
    before = peak_memory(broker)
    ask = {"partition": 0, "partition_max_bytes": 50 * MIB}
    deaf = [broker.connect() for _ in range(20)]
    for wire in deaf * 10:
        wire.send("Fetch", 12, topics=[{"topic": "bystander", "partitions": [ask]}])
    assert_serves(broker)
    dropped = 'klamm_connections_dropped_total{reason="not_reading"}'
    wait_for("all to be dropped", lambda: metric(broker, dropped) == len(deaf))
    assert peak_memory(broker) - before < 32 * MIB


def test_a_waiting_fetch_goes_with_its_client_and_connections_are_limited(start_broker):
    broker = start_broker({"max.connections": 5})
    assert_serves(broker)
    wait_for("no connection", lambda: metric(broker, "klamm_connections") == 0)
    ask = {"partition": 0, "fetch_offset": 1, "partition_max_bytes": 1}
    waiting = [broker.connect() for _ in range(5)]
    for wire in waiting:
        wire.send(
            "Fetch",
            12,
            max_wait_ms=2**31 - 1,
            min_bytes=1,
            topics=[{"topic": "bystander", "partitions": [ask]}],
        )
    assert broker.connect().is_closed_by_broker()

    for wire in waiting:
        wire.close()

    wait_for("no connection", lambda: metric(broker, "klamm_connections") == 0)
    assert_serves(broker)


def test_a_silent_connection_is_closed(start_broker):
    with start_broker({"connections.max.idle.ms": 300}).connect() as wire:
        assert wire.is_closed_by_broker()
