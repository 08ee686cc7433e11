"""The commands of `docs/runbook.md`, run as they stand after each mishap."""

import re
import time
from pathlib import Path

import pytest
import yaml

from cluster.steps import BRISK, PATIENT
from harness import pages, small_disk
from harness.commands import Klamm
from harness.peers import REPOSITORY, klamm_binary
from harness.waiting import wait_for
from links import steps

pytestmark = pytest.mark.klamm_only

PAGE = (REPOSITORY / "docs/runbook.md").read_text()
(_, VARIABLES), *BLOCKS = pages.blocks(PAGE, "sh")


@pytest.fixture
def follow(tmp_path):
    """Runs a section's blocks, one for each `next`."""
    (tmp_path / "klamm").symlink_to(klamm_binary())

    def section(heading, node, **values):
        usual = {"KLAMM": node.address, "DATA": node.data, "BACKUPS": tmp_path / "backups"}
        start = pages.with_values(VARIABLES, usual | {"TOPIC": "orders", "BEFORE": "2d"} | values)
        return (pages.run_in(tmp_path, start + block) for it, block in BLOCKS if it == heading)

    return section


def test_each_alert_has_an_entry():
    rules = yaml.safe_load((REPOSITORY / "config/alerts.yml").read_text())["groups"][0]["rules"]
    assert re.findall(r"^\| `(Klamm\w+)`", PAGE, re.M) == [rule["alert"] for rule in rules]


def test_every_section_with_commands_has_a_test():
    tested = {"A deleted topic", "A damaged segment", "A full disk", "Lost voters"}
    assert {heading for heading, _ in BLOCKS} == tested


def test_a_deleted_topic(start_broker, follow, tmp_path):
    node = start_broker()
    steps.create(node, "orders")
    steps.write(node, "orders", b"a", b"b")
    steps.commit(node, "billing", {0: 1})
    Klamm(node)("backup", tmp_path / "backups")
    steps.delete(node, "orders")

    (_,) = follow("A deleted topic", node)
    assert steps.values(node, "orders") == [b"a", b"b"]
    assert steps.committed(node, "billing") == {0: 1}


def test_a_damaged_segment(start_broker, follow):
    node = start_broker()
    steps.create(node, "orders")
    steps.write(node, "orders", b"first", b"second", b"third")
    node.stop()
    (segment,) = (node.data / "logs" / "topics").rglob("*.log")
    segment.write_bytes(segment.read_bytes().replace(b"second", b"sec0nd"))

    plan, repair = follow("A damaged segment", node)
    assert "would lose 1 offset" in plan and "are sound" in repair
    assert steps.values(node.start(), "orders") == [b"first", b"third"]


def test_a_full_disk(start_broker, follow, tmp_path, monkeypatch):
    disk = tmp_path / "disk"
    monkeypatch.setenv("KLAMM_BIN", str(small_disk.cramped_binary(disk)))
    node = start_broker({"log.dirs": disk / "data"})
    steps.create(node, "orders")
    with node.connect() as wire:
        small_disk.fill(wire, "orders")
        data, now = Path(f"/proc/{node.pid}/root{disk}/data"), int(time.time() * 1000)

        (output,) = follow("A full disk", node, DATA=data, BEFORE=now)
        (largest,) = re.findall(r"/topics/(\S+)", output)
        assert output.count(largest) == 2
        wait_for("writes to resume", lambda: small_disk.takes_writes(wire, "orders"))


def test_lost_voters(start_cluster, follow):
    cluster = start_cluster(BRISK)
    cluster.create_topic("orders", [[1, 2, 3]])
    steps.write(cluster, "orders", b"a")
    cluster.kill()
    cluster[1].wipe()
    cluster[2].wipe()

    section = follow("Lost voters", cluster[3])
    assert "Add --execute" in next(section)
    assert "now the only voter" in next(section)
    # It leads without waiting for the others to be missed.
    cluster[3].settings |= PATIENT
    cluster[3].start()
    assert cluster.partition("orders").leader == 3
    cluster[3].settings |= BRISK
    cluster[3].restart()
    cluster.start(1, 2).wait_until_in_sync()
    cluster.wait_for_voters({1, 2, 3})
    (status,) = section
    assert len(re.findall(r"^\d +(?:leader|voter)", status, re.M)) == 3
    assert steps.write(cluster, "orders", b"b") == 1
    assert steps.values(cluster, "orders") == [b"a", b"b"]
