"""The clients under test, behind the contract in `drivers/README.md`."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from .batches import CODECS
from .broker import Broker
from .messages import OLD_CODECS
from .peers import KAFKA_3, REPOSITORY, java, peer, program
from .processes import Background, run

DRIVERS = REPOSITORY / "compat-tests/drivers"


@dataclass(frozen=True)
class Client:
    name: str
    command: Callable[[], Sequence[object]]
    # Environment variables that point into the folder of peers.
    search_paths: Mapping[str, str] = field(default_factory=dict)
    cooperative: bool = False
    static: bool = False
    sets_timestamps: bool = True
    reads_empty_as_null: bool = False
    # The newest message format that it writes and reads.
    magic: int = 2
    codecs: Sequence[str] = CODECS
    driver_options: Mapping[str, object] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.name

    def _environment(self) -> dict[str, str]:
        return {variable: str(peer(path)) for variable, path in self.search_paths.items()}

    def produce(self, broker: Broker, topic: str, codec: str, records: Sequence[object]) -> None:
        options = {"bootstrap": broker.address, "topic": topic, "codec": codec}
        lines = "".join(json.dumps(record) + "\n" for record in records)
        command = [*self.command(), "produce", json.dumps({**options, **self.driver_options})]
        run(command, lines, environment=self._environment())

    def consume(
        self, broker: Broker, topic: str, group: str, cooperative: bool = False, instance: str = ""
    ) -> Background:
        options = {
            "bootstrap": broker.address,
            "topic": topic,
            "group": group,
            "cooperative": cooperative,
            "instance": instance,
            **self.driver_options,
        }
        return Background([*self.command(), "consume", json.dumps(options)], self._environment())


@dataclass(frozen=True)
class ShareClient:
    name: str
    command: Callable[[], Sequence[object]]
    renews: bool = True

    def __str__(self) -> str:
        return self.name

    def consume(self, address: str, topic: str, group: str, **options: object) -> Background:
        where = {"bootstrap": address, "topic": topic, "group": group}
        return Background([*self.command(), json.dumps(where | options)])


def _python(client: str) -> Callable[[], Sequence[object]]:
    return lambda: [peer("python/bin/python"), DRIVERS / f"python/drive_{client}.py"]


def _go(client: str) -> Callable[[], Sequence[object]]:
    return lambda: [peer(f"go-drivers/{client}")]


def _java(release: str | None = None, main_class: str = "Driver") -> Callable[[], Sequence[object]]:
    def command() -> Sequence[object]:
        class_path = [peer("java-driver"), *peer("kafka").glob("jackson-*.jar")]
        return java(main_class, class_path=class_path, release=release)

    return command


JAVA = Client("java", _java(), cooperative=True, static=True)
KAFKA_PYTHON_2 = Client(
    "kafka-python-2.0", _python("kafka_python"), {"PYTHONPATH": "kafka-python-2"}
)
LIBRDKAFKA_2_3 = Client(
    "librdkafka-2.3",
    _python("confluent_kafka"),
    {"PYTHONPATH": "old-confluent-kafka"},
    driver_options={"idempotent": False},
)
JAVA_3 = Client("java-3.9", _java(KAFKA_3))

CLIENTS = [
    JAVA,
    Client("confluent-kafka", _python("confluent_kafka"), cooperative=True, static=True),
    Client("kcat", _python("kcat"), cooperative=True, static=True, sets_timestamps=False),
    Client("kafka-python", _python("kafka_python"), cooperative=True, static=True),
    KAFKA_PYTHON_2,
    Client("aiokafka", _python("aiokafka"), static=True),
    Client("franz-go", _go("franz-go"), cooperative=True, static=True),
    Client("sarama", _go("sarama"), cooperative=True, static=True),
    Client("kafka-go", _go("kafka-go"), reads_empty_as_null=True),
    Client("kafka-go-0.4.47", _go("old-kafka-go"), reads_empty_as_null=True),
    Client(
        "kafkajs",
        lambda: [program("node"), DRIVERS / "node/driver.js"],
        {"NODE_PATH": "node/node_modules"},
    ),
]

SHARE_CLIENTS = [
    ShareClient("java", _java(main_class="ShareDriver")),
    ShareClient("franz-go", _go("franz-go-share")),
    ShareClient("confluent-kafka", _python("confluent_kafka_share"), renews=False),
]


def _pinned(client: Client, release: str, magic: int) -> Client:
    options = {**client.driver_options, "pin": release}
    name = f"{client}-as-{release}"
    return replace(client, name=name, magic=magic, codecs=OLD_CODECS, driver_options=options)


GENERATIONS = [
    _pinned(LIBRDKAFKA_2_3, "0.9.0", magic=0),
    _pinned(KAFKA_PYTHON_2, "0.9", magic=0),
    _pinned(KAFKA_PYTHON_2, "0.10.0", magic=1),
    _pinned(KAFKA_PYTHON_2, "0.10.1", magic=1),
    _pinned(KAFKA_PYTHON_2, "0.11.0", magic=2),
    Client("java-0.10.0", _java("0.10.0.1"), magic=1, codecs=OLD_CODECS),
    Client("java-0.10.2", _java("0.10.2.2"), magic=1, codecs=OLD_CODECS),
    Client("java-0.11", _java("0.11.0.3"), codecs=OLD_CODECS),
    Client("java-1.1", _java("1.1.1"), codecs=OLD_CODECS),
    Client("java-2.8", _java("2.8.2")),
    JAVA_3,
    JAVA,
]

MODERN_CLIENTS = [
    replace(client, driver_options={"modern": True})
    for client in CLIENTS
    if client.name in ("java", "confluent-kafka")
]
