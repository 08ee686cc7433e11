"""`klamm group`."""

import pytest

from harness import calls
from harness.batches import Record
from harness.groups import GroupScene


@pytest.fixture
def group(wire, name):
    """A group at offset 4 of a topic of the same name, whose records 0 to 9 are a second apart."""
    calls.create_topic(wire, name, configs={"retention.ms": -1})
    calls.produce(wire, name, [Record(b"x", timestamp=1000 * n) for n in range(10)])
    calls.commit_offsets(wire, name, name, {0: 4})
    return name


def test_a_group_is_listed_described_and_deleted(klamm, group):
    assert {"group": group, "state": "Empty", "protocol_type": ""} in klamm.json("group", "list")
    rows = [line.split() for line in klamm("group", "describe", group).splitlines()]
    assert [group, "Empty", "-", "0", "6"] in rows
    assert [group, "0", "4", "10", "6", "-"] in rows

    assert klamm("group", "delete", group) == f"Deleted group {group}.\n"
    for action in ("describe", "delete"):
        assert klamm.error("group", action, group) == f'error: group "{group}" does not exist'


def test_a_live_group_shows_its_members_and_cannot_be_changed(klamm, broker, name):
    scene = GroupScene(broker, name)
    with klamm.start("consume", name, "--group", name, "--from-beginning"):
        (member_id,) = scene.wait_until_shared_by(1)
        scene.pass_wave()

        found = klamm.json("group", "describe", name)
        assert (found["state"], found["assignor"], found["total_lag"]) == ("Stable", "range", 0)
        assert [m["assignment"] for m in found["members"]] == [{name: [0, 1, 2, 3]}]
        assert [row["member_id"] for row in found["offsets"]] == [member_id] * 4

        assert "stop its consumers" in klamm.error("group", "delete", name)
        reset = ["group", "reset-offsets", name, "--all-topics", "--to-earliest"]
        assert "stop its consumers" in klamm.error(*reset)


@pytest.mark.parametrize(
    ("target", "offset"),
    [
        ("--to-earliest", 0),
        ("--to-latest", 10),
        ("--to-offset 7", 7),
        ("--to-offset 99", 10),
        ("--to-time 1970-01-01T01:00:05.5+01:00", 6),
        ("--to-time 1h", 10),
        ("--shift-by 2", 6),
        ("--shift-by -9", 0),
    ],
)
def test_offsets_move_only_when_it_is_no_dry_run(klamm, wire, group, target, offset):
    reset = ["group", "reset-offsets", group, "--all-topics", *target.split()]
    move = {"topic": group, "partition": 0, "old_offset": 4, "new_offset": offset}

    assert klamm.json(*reset, "--dry-run")["offsets"] == [move]
    assert calls.committed_offsets(wire, group, group) == {0: 4}

    assert klamm(*reset).split()[-4:] == [group, "0", "4", str(offset)]
    assert calls.committed_offsets(wire, group, group) == {0: offset}


def test_a_new_group_can_be_placed_but_not_shifted(klamm, wire, group):
    reset = ["group", "reset-offsets", f"{group}-new"]
    assert "name a topic" in klamm.error(*reset, "--all-topics", "--to-latest")
    assert "no committed offset" in klamm.error(*reset, "--topic", group, "--shift-by", 1)

    klamm(*reset, "--topic", group, "--to-latest")
    assert calls.committed_offsets(wire, f"{group}-new", group) == {0: 10}
