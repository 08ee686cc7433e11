"""What holds for every connection, and ApiVersions."""

import socket
import struct
from contextlib import suppress

import pytest

from harness import calls
from harness.batches import build_batch
from harness.codec import Codec
from harness.wire import api_key, request_frame

UNSUPPORTED_VERSION, INVALID_REQUEST = 35, 42
SOFTWARE = {"client_software_name": "wire", "client_software_version": "1.0"}


def test_replies_leave_in_order_though_later_requests_finish_first(wire, name):
    calls.create_topic(wire, name)
    ask = {"partition": 0, "partition_max_bytes": 1000}
    data = [{"name": name, "partition_data": [{"index": 0, "records": build_batch([b"x"])}]}]

    wire.send(
        "Fetch", 12, max_wait_ms=300, min_bytes=1, topics=[{"topic": name, "partitions": [ask]}]
    )
    wire.send("ApiVersions", 0)
    for acks in [-1, 1, 0, -1, 1] * 20:
        wire.send("Produce", 9, acks=acks, timeout_ms=30_000, topic_data=data)
    wire.send("Metadata", 1, topics=[])

    assert wire.receive().responses[0].partitions[0].records == b""
    assert wire.receive().api_keys
    offsets = [wire.receive().responses[0].partition_responses[0].base_offset for _ in range(80)]
    assert offsets == [n for n in range(100) if n % 5 != 2]
    assert wire.receive().brokers


def test_a_request_may_arrive_one_byte_at_a_time(wire):
    for byte in request_frame("ApiVersions", 0, b"", correlation_id=9):
        wire.socket.sendall(bytes([byte]))
    assert wire.receive_frame()[:6] == struct.pack(">ih", 9, 0)


def test_a_client_that_closes_its_sending_half_is_still_answered(wire):
    wire.send("Metadata", 1, topics=[])
    wire.socket.shutdown(socket.SHUT_WR)
    assert wire.receive().brokers


@pytest.mark.parametrize(("key", "version"), [(999, 0), (-1, 0), (3, 99), (3, -1), (1, -1), (4, 0)])
def test_an_unknown_api_or_version_ends_the_connection(wire, key, version):
    wire.socket.sendall(struct.pack(">ihhih", 30, key, version, 1, -1) + bytes(20))
    assert wire.is_closed_by_broker()


def test_a_too_new_api_versions_gets_the_range_in_version_0_and_a_second_try(wire):
    wire.socket.sendall(struct.pack(">ihhih", 14, 18, 99, 5, -1) + b"\x00\xff\xff\xff")

    frame = wire.receive_frame()
    reply = Codec("ApiVersionsResponse", 0).decode(frame[4:])
    (own,) = [api for api in reply.api_keys if api.api_key == api_key("ApiVersions")]
    assert (frame[:4], reply.error_code) == (struct.pack(">i", 5), UNSUPPORTED_VERSION)
    assert wire.call("ApiVersions", own.max_version, **SOFTWARE).error_code == 0


def test_every_version_of_api_versions_lists_the_same(wire):
    replies = [wire.call("ApiVersions", v, **SOFTWARE) for v in wire.advertised()["ApiVersions"]]
    assert all(reply.api_keys == replies[0].api_keys for reply in replies)


def test_software_without_a_proper_name_is_refused(wire):
    reply = wire.call("ApiVersions", 3, client_software_name="a b", client_software_version="1")
    assert reply.error_code == INVALID_REQUEST


def test_api_versions_has_no_default_in_a_tag_which_old_librdkafka_would_trip_over(wire):
    wire.send("ApiVersions", 3, **SOFTWARE)
    frame = wire.receive_frame()[4:]
    codec = Codec("ApiVersionsResponse", 3)
    assert (
        codec.encode({key: value for key, value in codec.decode(frame).items() if value}) == frame
    )


@pytest.mark.parametrize(
    ("api", "version"),
    [
        *[("Produce", v) for v in (0, 3, 7, 8)],
        *[("Fetch", v) for v in (4, 10, 11)],
        *[("Metadata", v) for v in (0, 1, 4, 5)],
        *[(api, 0) for api in ("FindCoordinator", "InitProducerId", "Heartbeat")],
        *[(api, 0) for api in ("JoinGroup", "SyncGroup", "LeaveGroup")],
        ("JoinGroup", 1),
        ("ListOffsets", 1),
        ("OffsetCommit", 2),
        ("OffsetFetch", 1),
        ("CreateTopics", 4),
    ],
)
def test_the_versions_that_clients_look_for_are_advertised(wire, api, version):
    assert version in wire.advertised()[api]


@pytest.mark.klamm_only
@pytest.mark.parametrize(("release", "level"), [("3.9", None), ("4.0", 2)])
def test_only_a_listener_with_its_versions_promises_kip_890(start_broker, release, level):
    with start_broker({"klamm.protocol.release": release}).connect() as wire:
        features = wire.call("ApiVersions", 4, **SOFTWARE).finalized_features
    assert {f.name: f.max_version_level for f in features}.get("transaction.version") == level


@pytest.mark.klamm_only
def test_max_connections_changes_at_run_time(start_broker):
    broker = start_broker()

    def is_admitted():
        with suppress(OSError), broker.connect() as other:
            return other.call("Metadata", 1, topics=[]).brokers

    with broker.connect() as wire:
        for limit, admits in [("1", False), ("9", True)]:
            configs = [{"name": "max.connections", "value": limit}]
            resource = {"resource_type": 4, "resource_name": "1", "configs": configs}
            assert wire.call("AlterConfigs", 2, resources=[resource]).responses[0].error_code == 0
            assert bool(is_admitted()) == admits
