"""`klamm bench` does the work that it reports. No test here judges a speed."""

import json
import os
import pty
import subprocess
import time

import pytest

from harness import calls
from harness.commands import Klamm
from harness.waiting import wait_for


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


def test_values_come_from_a_file_and_a_request_can_hold_one_record(klamm, wire, name, tmp_path):
    (tmp_path / "values").write_bytes("\ufeffa\r\n\r\nbcd\r\n".encode())
    one_by_one = ["--request-size", 1, "--in-flight", 1, "--values", tmp_path / "values"]

    report = klamm.json("bench", "produce", name, "-p", 1, "-n", 5, *one_by_one)

    batches = [[it.value for it in batch.records] for batch in calls.read_batches(wire, name)]
    assert batches == [[b"a"], [b"bcd"], [b"a"], [b"bcd"], [b"a"]]
    assert report["bytes"] == 9
    (tmp_path / "values").write_text("\n")
    assert "holds no value" in klamm.error("bench", "produce", name, *one_by_one)


@pytest.mark.klamm_only
def test_at_a_fixed_rate_a_stall_counts_against_all_that_fall_due_in_it(start_broker):
    broker = start_broker()
    command = Klamm(broker).command("bench", "latency", "paced", "-n", 300, "--rate", 100, "--json")
    with broker.connect() as wire, subprocess.Popen(command, stdout=subprocess.PIPE) as bench:
        wait_for(
            "a record", lambda: calls.list_offsets(wire, "paced", [0], calls.LATEST)[0].offset > 0
        )
        broker.pause()
        time.sleep(3)
        broker.resume()
        report = json.loads(bench.communicate()[0])

    assert report["records"] == 300
    assert report["latency_ms"]["p50"] > 100
