"""A real Prometheus, with the shipped settings, scrapes a broker that has done known work, and
answers the dashboard's queries about another."""

import json
import math
import re
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest
import yaml

from harness import calls
from harness.admin import Admin
from harness.batches import Record, build_batch
from harness.broker import Broker, free_port, http_get
from harness.commands import Klamm
from harness.peers import REPOSITORY, program
from harness.processes import Background, run
from harness.waiting import wait_for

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
def rich_broker(tmp_path_factory):
    """Has a quota, a link and a subscription, and goes on writing."""
    folder, is_done = tmp_path_factory.mktemp("rich"), threading.Event()
    with Broker("klamm", folder) as broker, broker.connect() as wire, ThreadPoolExecutor() as pool:
        admin, klamm = Admin(broker), Klamm(broker)
        calls.create_topic(wire, "orders")
        calls.succeeded(calls.produce_raw(wire, "orders", BATCH))
        calls.fetch(wire, "orders", offset=99)
        admin.create_namespace("acme/copy")
        admin("PATCH", "namespaces/acme/copy/settings", {"klamm.quota.bytes": 10**9})
        source = {"source": [broker.address], "topics": "orders"}
        admin("PUT", "namespaces/acme/copy/links/self", source)
        klamm(
            "subscription", "create", "jobs", "-t", "orders", "--type", "shared", "--from-beginning"
        )
        consumer = klamm.command("consume", "orders", "--subscription", "jobs")

        def keep_writing():
            while not is_done.wait(0.2):
                calls.succeeded(calls.produce_raw(wire, "orders", BATCH))

        with Background(consumer):
            writer = pool.submit(keep_writing)
            yield broker
            is_done.set()
            writer.result()


@pytest.fixture(scope="module")
def ask(busy_broker, rich_broker, tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    settings = yaml.safe_load((REPOSITORY / "config/prometheus.yml").read_text())
    for job, broker in zip(settings["scrape_configs"], [busy_broker, rich_broker], strict=True):
        job["static_configs"][0]["targets"] = [f"127.0.0.1:{broker.http_port}"]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(settings).replace("15s", "1s"))
    shutil.copy(REPOSITORY / "config/alerts.yml", folder)
    command = [
        program("prometheus"),
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address={address}",
        "--log.level=warn",
    ]

    def samples(expression):
        reply = http_get(f"http://{address}/api/v1/query?{urlencode({'query': expression})}")
        found = json.loads(reply)["data"]["result"]
        return [(sample["metric"], float(sample["value"][1])) for sample in found]

    def has_scraped():
        try:
            return [value for _, value in samples("up")] == [1, 1]
        except OSError:
            return False

    with Background(command) as prometheus:
        prometheus.wait_for("a scrape", has_scraped)
        yield samples


@pytest.fixture
def query(ask):
    """The values of the busy broker."""
    return lambda expression: [it for labels, it in ask(expression) if labels["job"] == "klamm"]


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


DASHBOARD = json.loads((REPOSITORY / "config/grafana.json").read_text())
VARIABLES = {"$job": "klamm-cluster", "$namespace": ".*", "$__rate_interval": "1m"}


def filled_in(expression):
    return re.sub(r"\$\w+", lambda variable: VARIABLES[variable[0]], expression)


@pytest.mark.parametrize(
    "target",
    [
        pytest.param(target, id=f"{panel['title']} {target['refId']}")
        for panel in DASHBOARD["panels"]
        for target in panel.get("targets", [])
    ],
)
def test_a_query_of_the_dashboard_returns_data_with_the_labels_of_its_legend(ask, target):
    def data():
        return [labels for labels, it in ask(filled_in(target["expr"])) if not math.isnan(it)]

    labels = {name for found in wait_for("data", data) for name in found}
    assert labels >= set(re.findall(r"{{(\w+)}}", target["legendFormat"]))


@pytest.mark.parametrize(("name", "value"), [("job", "klamm-cluster"), ("namespace", "acme/copy")])
def test_a_variable_of_the_dashboard_has_its_values(ask, name, value):
    (variable,) = (it for it in DASHBOARD["templating"]["list"] if it["name"] == name)
    series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
    assert value in [labels[label] for labels, _ in ask(filled_in(series))]
