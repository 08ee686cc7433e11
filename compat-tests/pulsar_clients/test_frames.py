"""Frames that no stock client sends. Bad input costs only its sender."""

import socket
import struct
import zlib
from contextlib import suppress

import pytest
from crc32c import crc32c

from bench.probes import memory_mib
from harness import calls
from harness.codec import Reader, uvarint
from harness.waiting import wait_for
from pulsar_clients.steps import read_topic, send, values

pytestmark = pytest.mark.klamm_only

CONNECT, CONNECTED, SUBSCRIBE, PRODUCER, SEND, RECEIPT, SEND_ERROR = range(2, 9)
FLOW, SUCCESS, ERROR, PRODUCER_SUCCESS, PING, REDELIVER, NEW_TXN = 11, 13, 14, 17, 18, 20, 50
MIB = 1 << 20


def encode(fields):
    """Protobuf, from values by tag."""

    def field(tag, value):
        if isinstance(value, int):
            return uvarint(tag << 3) + uvarint(value)
        data = encode(value) if isinstance(value, dict) else value
        data = data.encode() if isinstance(data, str) else data
        return uvarint(tag << 3 | 2) + uvarint(len(data)) + data

    return b"".join(field(*it) for it in fields.items())


def decode(data):
    reader, fields, size = Reader(data), {}, len(data)
    while reader.position < size:
        tag, is_sized = divmod(reader.uvarint(), 8)
        fields[tag] = reader.take(reader.uvarint()) if is_sized else reader.uvarint()
    return fields


def sized(data):
    return struct.pack(">I", len(data)) + data


def frame(kind, fields, rest=b""):
    return sized(sized(encode({1: kind, kind: fields})) + rest)


def send_frame(sequence, payload, metadata=None, checksum=None, highest=0):
    covered = sized(encode({1: "p", 2: sequence, 3: 1, **(metadata or {})})) + payload
    rest = struct.pack(">HI", 0x0E01, checksum or crc32c(covered)) + covered
    return frame(SEND, {1: 1, 2: sequence, 6: highest}, rest)


def batch(*sequences):
    payload = b"".join(sized(encode({3: 1, 8: it})) + str(it).encode() for it in sequences)
    return send_frame(sequences[0], payload, {11: len(sequences)}, highest=sequences[-1])


class Raw:
    def __init__(self, broker, *, connects=True):
        self.socket = socket.create_connection((broker.host, broker.pulsar_port), 30)
        self.file = self.socket.makefile("rb")
        if connects:
            assert self.call(frame(CONNECT, {1: "raw", 4: 21}))[0] == CONNECTED

    def receive(self):
        """The next command's kind and its fields, or None at the end."""
        with suppress(ConnectionResetError):
            if prefix := self.file.read(4):
                data = self.file.read(int.from_bytes(prefix))
                command = decode(data[4 : 4 + int.from_bytes(data[:4])])
                return command[1], decode(command[command[1]])
        return None

    def call(self, data):
        with suppress(ConnectionError):
            self.socket.sendall(data)
        return self.receive()

    def produce_to(self, topic):
        assert self.call(frame(PRODUCER, {1: topic, 2: 1, 3: 1, 4: "p"}))[0] == PRODUCER_SUCCESS
        return self

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.file.close()
        self.socket.close()


def dropped(broker, reason):
    return broker.metrics().get(f'klamm_connections_dropped_total{{reason="{reason}"}}', 0)


ENDINGS = {
    "no bytes": (sized(b""), "malformed"),
    "two gibibytes": (struct.pack(">i", 2**31 - 1), "malformed"),
    "a command past the end": (sized(struct.pack(">I", 99) + b"x"), "malformed"),
    "a field past the end": (sized(sized(b"\x08\x17\xba\x01\xff\xff\xff\x7f")), "malformed"),
    "a large command": (frame(10, b"\x1a\x00" * MIB), "malformed"),
    "a flood of ids": (frame(10, b"\x1a\x00" * 100_001), "malformed"),
    "deep groups": (frame(10, b"\x7b" * 100_000), "malformed"),
    "a wrong checksum": (send_frame(0, b"v", checksum=1), "malformed"),
    "a second CONNECT": (frame(CONNECT, {1: "raw"}), "malformed"),
    "an unknown command": (frame(70, {1: 1}), "not_served"),
}


@pytest.mark.parametrize("case", ENDINGS)
def test_a_bad_frame_ends_only_its_connection(broker, client, name, case):
    (data, reason), producer = ENDINGS[case], client.create_producer(name)
    before = dropped(broker, reason)
    with Raw(broker) as raw:
        assert raw.produce_to(name).call(data) is None
    wait_for("it to be counted", lambda: dropped(broker, reason) == before + 1)
    producer.send(b"fine")
    assert values(read_topic(client, name)) == [b"fine"]


def test_nothing_is_served_before_connect(broker):
    for data in (frame(PING, {}), struct.pack(">I", 2 * MIB), b"GET / HTTP/1.1\r\n\r\n"):
        with Raw(broker, connects=False) as raw:
            assert raw.call(data) is None
    with Raw(broker, connects=False) as raw:
        kind, fields = raw.call(frame(CONNECT, {1: "raw", 6: "pulsar://elsewhere"}))
        assert (kind, fields[3]) == (ERROR, b"Klamm does not serve Pulsar's proxy.")


REFUSALS = {
    "two billion messages": ((b"", {11: 2**31 - 1}), "A batch is malformed"),
    "no message": ((b"", {11: 0}), "does not hold the messages"),
    "a declared gibibyte": ((b"x", {8: 1, 9: 1 << 30}), "before compression"),
    "a lie of LZ4": ((b"x", {8: 1, 9: 60 * MIB}), "not valid lz4"),
    "a bomb": ((zlib.compress(bytes(60 * MIB)), {8: 2, 9: 60 * MIB, 11: 1}), "does not hold"),
    "an unknown codec": ((b"x", {8: 9}), "this compression codec"),
    "a key that is not base64": ((b"x", {6: "!", 17: 1}), "base64"),
    "a chunk": ((b"x", {27: 2}), "chunked messages"),
    "encryption": ((b"x", {13: {1: "key"}}), "end-to-end encryption"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_bad_message_fails_alone_and_says_why(broker, client, name, case):
    message, cause = REFUSALS[case]
    with Raw(broker) as raw:
        frames = send_frame(0, b"before") + send_frame(1, *message) + send_frame(2, b"after")
        answers = [raw.produce_to(name).call(frames), raw.receive(), raw.receive()]
    assert [(kind, it[2]) for kind, it in answers] == [(RECEIPT, 0), (SEND_ERROR, 1), (RECEIPT, 2)]
    assert cause in answers[1][1][4].decode()
    assert values(read_topic(client, name)) == [b"before", b"after"]


def test_of_a_batch_that_overlaps_only_the_new_messages_are_kept(broker, wire, client, name):
    calls.create_topic(wire, name, configs={"klamm.pulsar.deduplication": "true"})
    with Raw(broker) as raw:
        frames = batch(1, 2) + batch(1, 2) + batch(2, 3, 4) + batch(5) + send_frame(1 << 46, b"x")
        answers = [raw.produce_to(name).call(frames), *(raw.receive() for _ in range(4))]
    assert [kind for kind, _ in answers] == [RECEIPT] * 4 + [SEND_ERROR]
    assert decode(answers[3][1][3])[2] == 4
    assert values(read_topic(client, name)) == [b"1", b"2", b"3", b"4", b"5"]


def test_messages_carry_the_epoch_of_the_last_request_for_all_of_them(broker, client, name):
    send(client, name, [b"a", b"b", b"c"])
    flow, again = frame(FLOW, {1: 1, 2: 2}), frame(REDELIVER, {1: 1, 3: 1})
    with Raw(broker) as raw:
        assert raw.call(frame(SUBSCRIBE, {1: name, 2: "s", 4: 1, 13: 1, 19: 0}))[0] == SUCCESS
        got = [raw.call(flow), raw.receive(), raw.call(again + flow), raw.receive()]
    assert [(decode(it[2])[2], it[5]) for _, it in got] == [(0, 0), (1, 0), (0, 1), (1, 1)]


def test_silence_too_many_attachments_and_not_reading_are_each_bounded(start_broker, connect):
    settings = {"klamm.pulsar.max.attachments": 200, "klamm.reply.write.timeout.ms": 1_000}
    node = start_broker(settings | {"klamm.pulsar.keep.alive.ms": 2_000}, has_pulsar=True)
    client = connect(node.pulsar_url)
    send(client, "t", [bytes(900_000)] * 10)
    before = memory_mib(node.pid, "VmHWM")

    with Raw(node) as silent, Raw(node) as raw:
        assert (
            raw.call(frame(NEW_TXN, {1: 5}))[1][3] == b"Klamm does not serve Pulsar's transactions."
        )
        for n in range(201):
            reader = {1: "t", 2: f"r{n}", 3: 0, 4: n, 5: n, 8: 0, 13: 1}
            kind, fields = raw.call(frame(SUBSCRIBE, reader))
            assert kind == (SUCCESS if n < 200 else ERROR)
        assert b"klamm.pulsar.max.attachments" in fields[3]
        raw.socket.sendall(b"".join(frame(FLOW, {1: n, 2: 1_000}) for n in range(200)))
        wait_for("the connection to end", lambda: dropped(node, "not_reading"))
        assert memory_mib(node.pid, "VmHWM") - before < 64
        assert [silent.receive(), silent.receive()] == [(PING, {}), None]
    assert len(read_topic(client, "t")) == 10
