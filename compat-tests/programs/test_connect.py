"""Kafka Connect in distributed mode copies a file to a topic, exactly once, and on to a file."""

import json
import urllib.request

from harness import calls
from harness.broker import HOST, free_port, http_get
from harness.java_programs import java_program
from harness.pipelines import SHORT_SESSIONS, Output
from harness.processes import Background


class Pipeline:
    def __init__(self, broker, folder):
        self.broker, self.folder = broker, folder
        self.url = f"http://{HOST}:{free_port()}"
        self.source, self.sink = folder / "source.txt", folder / "sink.txt"
        self.source.touch()
        self.sink.touch()
        self.topic = Output(broker, "lines", 1)
        self.lines = []
        self.properties = folder / "worker.properties"
        self.properties.write_text("".join(f"{k}={v}\n" for k, v in self._settings().items()))

    def _settings(self):
        settings = {
            "bootstrap.servers": self.broker.address,
            "group.id": "workers",
            "listeners": self.url,
            "plugin.discovery": "service_load",
            "key.converter": "org.apache.kafka.connect.storage.StringConverter",
            "value.converter": "org.apache.kafka.connect.storage.StringConverter",
            "exactly.once.source.support": "enabled",
            "consumer.isolation.level": "read_committed",
            "offset.flush.interval.ms": 200,
            "offset.storage.partitions": 2,
            "status.storage.partitions": 2,
            "scheduled.rebalance.max.delay.ms": 0,
        }
        for store in ("config", "offset", "status"):
            settings[f"{store}.storage.topic"] = f"connect-{store}"
            settings[f"{store}.storage.replication.factor"] = 1
        for member in ("", "consumer."):
            settings[f"{member}session.timeout.ms"] = 3000
            settings[f"{member}heartbeat.interval.ms"] = 300
        return settings

    def start_worker(self):
        main_class = "org.apache.kafka.connect.cli.ConnectDistributed"
        return Background(java_program("connect", main_class, self.properties, scratch=self.folder))

    def is_healthy(self):
        try:
            return json.loads(http_get(f"{self.url}/health"))["status"] == "healthy"
        except OSError:
            return False

    def add_connectors(self):
        source = {
            "connector.class": "FileStreamSource",
            "file": str(self.source),
            "topic": "lines",
            "exactly.once.support": "required",
            # It polls once a second, so a transaction then stays open long enough to interrupt.
            "transaction.boundary": "interval",
            "transaction.boundary.interval.ms": "1500",
        }
        sink = {"connector.class": "FileStreamSink", "file": str(self.sink), "topics": "lines"}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for name, config in [("source", source), ("sink", sink)]:
            body = json.dumps({"name": name, "config": config}).encode()
            headers = {"Content-Type": "application/json"}
            opener.open(urllib.request.Request(f"{self.url}/connectors", body, headers)).close()

    def task_states(self):
        connectors = json.loads(http_get(f"{self.url}/connectors?expand=status"))
        return {name: [t["state"] for t in c["status"]["tasks"]] for name, c in connectors.items()}

    def append(self, count):
        wave = [f"line {len(self.lines) + number}" for number in range(count)]
        self.lines += wave
        with self.source.open("a") as file:
            file.write("".join(f"{line}\n" for line in wave))

    def append_until_in_mid_work(self, worker):
        is_in_mid_work = self.topic.is_in_mid_work()

        def append_and_look():
            self.append(1)
            return is_in_mid_work()

        worker.wait_for("the source to be in mid-work", append_and_look)

    def copied(self):
        return self.sink.read_text().splitlines()

    def has_copied_all(self):
        return self.lines[-1] in self.copied()

    def sink_offset(self):
        with self.broker.connect() as wire:
            return calls.committed_offsets(wire, "connect-sink", "lines").get(0, 0)


def test_a_source_and_a_sink_resume_after_kills_of_the_worker_and_the_broker(
    start_broker, tmp_path
):
    broker = start_broker(SHORT_SESSIONS)
    pipeline = Pipeline(broker, tmp_path)

    with pipeline.start_worker() as worker:
        worker.wait_for("the worker to start", pipeline.is_healthy)
        pipeline.add_connectors()
        pipeline.append(20)
        worker.wait_for("the sink to commit the first lines", lambda: pipeline.sink_offset() >= 20)

        pipeline.append_until_in_mid_work(worker)
        broker.restart(kill=True)
        pipeline.append_until_in_mid_work(worker)
        worker.kill()
    broker.restart(kill=True)
    pipeline.append(20)
    with pipeline.start_worker() as worker:
        worker.wait_for("the copy after the worker's kill", pipeline.has_copied_all)
        running = {"source": ["RUNNING"], "sink": ["RUNNING"]}
        worker.wait_for("both tasks to run", lambda: pipeline.task_states() == running)
        stored = pipeline.topic.read_final()

    assert [record.value.decode() for record in stored] == pipeline.lines
    assert len(pipeline.topic.read("read_uncommitted")) > len(stored), "no kill was in mid-work"
    # A file sink repeats what it wrote after its last commit, but nothing before that.
    copied = pipeline.copied()
    assert list(dict.fromkeys(copied)) == pipeline.lines
    assert copied.count(pipeline.lines[0]) == 1
