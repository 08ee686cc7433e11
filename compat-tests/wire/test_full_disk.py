"""A broker whose disk fills up."""

from pathlib import Path

import pytest

from harness import calls
from harness.small_disk import BATCH, STORAGE_ERROR, cramped_binary, fill, takes_writes
from harness.waiting import wait_for

pytestmark = pytest.mark.klamm_only

NOT_LEADER = 6


@pytest.fixture(params=["false", "true"], ids=["linux", "portable"])
def cramped(request, start_broker, tmp_path, monkeypatch):
    """A broker on 128 MiB, and the path of that disk as this process reaches it."""
    disk = tmp_path / "disk"
    monkeypatch.setenv("KLAMM_BIN", str(cramped_binary(disk)))
    broker = start_broker({"log.dirs": disk / "data", "klamm.io.portable": request.param})
    return broker, Path(f"/proc/{broker.pid}/root{disk}")


def test_reads_commits_and_deletions_go_on_and_writes_resume(cramped):
    broker, _ = cramped
    with broker.connect() as wire:
        for topic in ("bulk", "other"):
            calls.create_topic(wire, topic)
        taken = fill(wire, "bulk")
        assert "\nklamm_disk_full 1\n" in broker.http("/metrics")
        assert calls.produce_raw(wire, "other", BATCH, version=3).error_code == NOT_LEADER
        assert len(calls.read_batches(wire, "bulk")) == taken
        calls.commit_offsets(wire, "billing", "bulk", {0: taken})

        cut = [{"name": "bulk", "partitions": [{"partition_index": 0, "offset": -1}]}]
        calls.succeeded(wire.call("DeleteRecords", 2, topics=cut).topics[0].partitions[0])
        wait_for("writes to resume", lambda: takes_writes(wire, "other"))

        fill(wire, "bulk")
        calls.succeeded(
            wire.call("DeleteTopics", 5, topic_names=["bulk"], timeout_ms=30_000).responses[0]
        )
        wait_for("writes to resume", lambda: takes_writes(wire, "other"))
        assert len(calls.read_batches(wire, "other")) == 2


def test_a_disk_that_another_program_fills_does_no_harm(cramped):
    broker, disk = cramped
    with broker.connect() as wire:
        for topic in ("orders", "doomed"):
            calls.create_topic(wire, topic)
        calls.produce(wire, "orders", [b"before"])
        with pytest.raises(OSError, match="No space"):
            (disk / "hog").write_bytes(bytes(128 << 20))

        calls.succeeded(
            wire.call("DeleteTopics", 5, topic_names=["doomed"], timeout_ms=30_000).responses[0]
        )
        assert fill(wire, "orders") == 0

        (disk / "hog").unlink()
        wait_for("writes to resume", lambda: takes_writes(wire, "orders"))
        assert [batch.base_offset for batch in calls.read_batches(wire, "orders")] == [0, 1]


def test_a_full_metadata_log_refuses_new_topics_and_still_deletes_them(cramped):
    def create(name):
        topic = {"name": name, "num_partitions": 1_000, "replication_factor": 1}
        return wire.call("CreateTopics", 4, topics=[topic]).topics[0].error_code

    broker, disk = cramped
    with broker.connect() as wire:
        with pytest.raises(OSError, match="No space"):
            (disk / "hog").write_bytes(bytes(128 << 20))
        codes = [create(f"wide-{n}") for n in range(20)]
        assert (codes[0], codes[-1]) == (0, STORAGE_ERROR)
        assert calls.describe_topic(wire, "wide-19").partitions == []
        calls.succeeded(wire.call("DeleteTopics", 5, topic_names=["wide-0"]).responses[0])

        (disk / "hog").unlink()
        assert create("wide-19") == 0
