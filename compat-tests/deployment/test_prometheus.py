"""A real Prometheus, with the shipped settings, scrapes a broker that has done known work."""

import json
import shutil
import time
from urllib.parse import urlencode

import pytest
import yaml

from harness import calls
from harness.batches import Record, build_batch
from harness.broker import Broker, free_port, http_get
from harness.peers import REPOSITORY, program
from harness.processes import Background, run

pytestmark = pytest.mark.klamm_only

GROUP = 'billing "east"\\\n'
LAG_SECONDS = 600
STARTED = time.time()
BATCH = build_batch([Record(b"x" * 100, timestamp=int(STARTED - LAG_SECONDS) * 1000)] * 10)


@pytest.fixture(scope="module")
def busy_broker(tmp_path_factory):
    with Broker("klamm", tmp_path_factory.mktemp("busy")) as broker, broker.connect() as wire:
        calls.create_topic(wire, "orders", partitions=2)
        for _ in range(3):
            calls.succeeded(calls.produce_raw(wire, "orders", BATCH))
        calls.fetch(wire, "orders", offset=10)
        calls.fetch(wire, "orders", offset=99)
        calls.commit_offsets(wire, GROUP, "orders", {0: 12})
        yield broker


@pytest.fixture(scope="module")
def query(busy_broker, tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    settings = yaml.safe_load((REPOSITORY / "config/prometheus.yml").read_text())
    # The other job's hosts exist only under Docker.
    del settings["scrape_configs"][1:]
    shipped = yaml.safe_dump(settings)
    local = shipped.replace("klamm:9644", f"127.0.0.1:{busy_broker.http_port}")
    assert local != shipped
    (folder / "prometheus.yml").write_text(local.replace("15s", "1s"))
    shutil.copy(REPOSITORY / "config/alerts.yml", folder)
    command = [
        program("prometheus"),
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address={address}",
        "--log.level=warn",
    ]

    def values(expression):
        reply = http_get(f"http://{address}/api/v1/query?{urlencode({'query': expression})}")
        return [float(sample["value"][1]) for sample in json.loads(reply)["data"]["result"]]

    def has_scraped():
        try:
            return values("up") == [1]
        except OSError:
            return False

    with Background(command) as prometheus:
        prometheus.wait_for("a scrape", has_scraped)
        yield values


def test_promtool_accepts_the_metrics_and_the_shipped_settings(busy_broker):
    page = busy_broker.http("/metrics")
    assert "klamm_requests_total" in page
    run([program("promtool"), "check", "metrics"], page)
    run([program("promtool"), "check", "config", REPOSITORY / "config/prometheus.yml"])


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ('klamm_requests_total{api="Produce"}', 3),
        ('klamm_request_duration_seconds_count{api="Produce"}', 3),
        ('klamm_request_errors_total{api="Fetch"}', 1),
        ('klamm_topic_received_records_total{topic="orders"}', 30),
        ('klamm_topic_received_bytes_total{topic="orders"}', 3 * len(BATCH)),
        ('klamm_topic_sent_bytes_total{topic="orders"}', 2 * len(BATCH)),
        ('klamm_log_size_bytes{topic="orders",partition="0"}', 3 * len(BATCH)),
        ('klamm_log_end_offset{topic="orders",partition="0"}', 30),
        ('klamm_log_start_offset{topic="orders",partition="0"}', 0),
        (f"klamm_group_lag_records{{group={json.dumps(GROUP)}}}", 18),
        ("klamm_connections", 1),
        ("klamm_offline_partitions", 0),
        ("klamm_disk_full", 0),
    ],
)
def test_a_series_has_the_value_that_the_work_implies(query, expression, value):
    assert query(expression) == [value]


def test_lag_in_seconds_is_the_age_of_the_oldest_unread_record(query):
    (seconds,) = query('klamm_group_lag_seconds{topic="orders",partition="0"}')
    assert LAG_SECONDS <= seconds <= LAG_SECONDS + time.time() - STARTED + 1


def test_syncs_are_timed_in_buckets(query):
    (syncs,) = query("klamm_sync_duration_seconds_count")
    (median,) = query("histogram_quantile(0.5, klamm_sync_duration_seconds_bucket)")
    assert syncs >= 3 and median > 0
