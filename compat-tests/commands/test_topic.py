"""`klamm topic`."""

from harness import calls
from harness.batches import Record
from harness.waiting import wait_for


def words(output):
    return [line.split() for line in output.splitlines()]


def test_a_topic_is_created_listed_described_and_deleted(klamm, wire, name):
    created = klamm("topic", "create", name, "--partitions", 2, "--config", "retention.ms=9000000")
    assert created == f"Created topic {name}.\n"
    calls.wait_until_led(wire, name, 2)
    calls.produce(wire, name, [b"a", b"b", b"c"], partition=1)

    assert [name, "2", "1"] in words(klamm("topic", "list"))
    description = klamm.json("topic", "describe", name)
    assert description["configs"] == {"retention.ms": "9000000"}
    assert description["partitions"][1] == {
        "partition": 1,
        "leader": 1,
        "replicas": [1],
        "in_sync": [1],
        "start_offset": 0,
        "end_offset": 3,
    }
    table = words(klamm("topic", "describe", name, "--all-configs"))
    assert ["1", "1", "1", "1", "0", "3"] in table
    assert ["cleanup.policy", "delete"] in table

    assert klamm.json("topic", "delete", name) == {"topic": name, "deleted": True}
    assert klamm.error("topic", "describe", name) == f'error: topic "{name}" does not exist'


def test_internal_topics_are_listed_only_on_request(klamm, wire, name):
    calls.wait_for_coordinator(wire, name)
    assert "__consumer_offsets" not in klamm("topic", "list")
    assert "__consumer_offsets" in klamm("topic", "list", "--internal")


def test_creating_or_deleting_twice_fails_unless_allowed(klamm, name):
    klamm("topic", "create", name)
    assert "exists already" in klamm.error("topic", "create", name)
    assert klamm.json("topic", "create", name, "--if-not-exists")["created"] is False

    klamm("topic", "delete", name)
    assert "does not exist" in klamm.error("topic", "delete", name)
    assert klamm.json("topic", "delete", name, "--if-exists")["deleted"] is False


def test_a_refusal_gives_the_reason_and_the_code(klamm, name):
    assert "INVALID_TOPIC" in klamm.error("topic", "create", "no spaces")
    assert "INVALID_REPLICATION_FACTOR" in klamm.error("topic", "create", name, "-r", 2)
    refusal = klamm.error("topic", "create", name, "--config", "retention.ms=soon")
    assert "retention.ms" in refusal and "INVALID_CONFIG" in refusal


def test_alter_changes_only_what_it_names(klamm, name):
    klamm("topic", "create", name, "-c", "retention.ms=1000000", "-c", "segment.ms=2000000")
    changes = ["-p", 3, "-c", "cleanup.policy=compact,delete", "--delete-config", "segment.ms"]

    klamm("topic", "alter", name, *changes)

    assert len(klamm.json("topic", "describe", name)["partitions"]) == 3
    expected = {"cleanup.policy": "compact,delete", "retention.ms": "1000000"}
    wait_for("the settings", lambda: klamm.json("topic", "describe", name)["configs"] == expected)


def test_an_alteration_with_one_bad_part_changes_nothing(klamm, name):
    klamm("topic", "create", name, "-p", 2)
    before = klamm.json("topic", "describe", name)

    assert "INVALID_CONFIG" in klamm.error("topic", "alter", name, "-p", 3, "-c", "nonsense=1")
    assert "INVALID_PARTITIONS" in klamm.error("topic", "alter", name, "-p", 1, "-c", "flush.ms=5")

    assert klamm.json("topic", "describe", name) == before


def test_records_are_deleted_up_to_an_offset_a_time_or_the_end(klamm, wire, name):
    calls.create_topic(wire, name, 2, {"retention.ms": -1})
    calls.produce(wire, name, [Record(b"x", timestamp=1000 * n) for n in range(1, 7)], 0)
    calls.produce(wire, name, [Record(b"x", timestamp=1000)], 1)

    def starts(*cutoff):
        return [row["start_offset"] for row in klamm.json("topic", "delete-records", name, *cutoff)]

    assert "nothing was deleted" in klamm.error(
        "topic", "delete-records", name, "--before-offset", 2
    )
    assert starts("--before-offset", 0) == [0, 0]
    assert starts("--before-offset", 2, "--partition", 0) == [2]
    assert starts("--before-time", "1970-01-01T00:00:03.5Z") == [3, 1]
    assert starts("--all") == [6, 1]
