"""`klamm bench` does the work that it reports. No test here judges a speed."""

import os
import pty
import subprocess

import pytest

from harness import calls


@pytest.mark.parametrize("options", ["", "--keyed --connections 3 -z lz4", "--acks 0"])
def test_every_record_reported_is_in_the_log_and_is_read_back(klamm, wire, name, options):
    load = ["-p", 4, "--records", 5000, "--record-size", 100, "--batch-size", 4000]

    written = klamm.json("bench", "produce", name, *load, *options.split())

    assert (written["records"], written["bytes"]) == (5000, 500_000)
    assert written["megabytes_per_second"] == pytest.approx(0.5 / written["seconds"])
    partitions = [calls.read_records(wire, name, index) for index in range(4)]
    assert all(partitions)
    assert [len(record.value) for records in partitions for record in records] == [100] * 5000
    keys = {record.key for records in partitions for record in records}
    assert len(keys) == (5000 if "--keyed" in options else 1)

    read = klamm.json("bench", "consume", name, "--connections", 3)
    assert (read["records"], read["bytes"]) == (5000, 500_000)


def test_latency_times_each_record(klamm, wire, name):
    report = klamm.json("bench", "latency", name, "--records", 50)

    assert len(calls.read_batches(wire, name)) == report["records"] == 50
    latency = report["latency_ms"]
    assert 0 < latency["p50"] <= latency["p99"] <= latency["max"] <= 1000 * report["seconds"]


def test_an_unsuitable_topic_is_refused(klamm, wire, name):
    calls.create_topic(wire, name, 2)
    assert "is empty" in klamm.error("bench", "consume", name)
    assert "partition count of 2" in klamm.error("bench", "produce", name, "--partitions", 5)


def test_progress_goes_to_a_terminal_and_the_table_to_standard_output(klamm, name):
    screen, terminal = pty.openpty()
    command = klamm.command("bench", "produce", name, "--records", 1000)
    environment = os.environ | {"TERM": "xterm"}
    table = subprocess.check_output(command, stderr=terminal, env=environment, text=True)
    os.write(terminal, b".")

    assert b"/1,000 records" in os.read(screen, 1 << 16)
    assert table.split()[:5] == ["RECORDS", "SECONDS", "RECORDS/S", "MB/S", "1000"]
    os.close(screen)
    os.close(terminal)
