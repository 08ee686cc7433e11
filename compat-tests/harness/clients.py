"""The clients under test, behind the contract in `drivers/README.md`."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from .broker import Broker
from .peers import REPOSITORY, java, peer, program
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

    def __str__(self) -> str:
        return self.name

    def _environment(self) -> dict[str, str]:
        return {variable: str(peer(path)) for variable, path in self.search_paths.items()}

    def produce(self, broker: Broker, topic: str, codec: str, records: Sequence[object]) -> None:
        options = {"bootstrap": broker.address, "topic": topic, "codec": codec}
        lines = "".join(json.dumps(record) + "\n" for record in records)
        command = [*self.command(), "produce", json.dumps(options)]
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
        }
        return Background([*self.command(), "consume", json.dumps(options)], self._environment())


def _python(client: str) -> Callable[[], Sequence[object]]:
    return lambda: [peer("python/bin/python"), DRIVERS / f"python/drive_{client}.py"]


def _go(client: str) -> Callable[[], Sequence[object]]:
    return lambda: [peer(f"go-drivers/{client}")]


CLIENTS = [
    Client(
        "java",
        lambda: java("Driver", class_path=[peer("java-driver")]),
        cooperative=True,
        static=True,
    ),
    Client("confluent-kafka", _python("confluent_kafka"), cooperative=True, static=True),
    Client("kcat", _python("kcat"), cooperative=True, static=True, sets_timestamps=False),
    Client("kafka-python", _python("kafka_python"), cooperative=True, static=True),
    Client("kafka-python-2.0", _python("kafka_python"), {"PYTHONPATH": "kafka-python-2"}),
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
