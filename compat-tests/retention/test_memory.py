"""`klamm.storage=memory`, on one node."""

import pytest

from harness import calls
from harness.admin import Admin
from harness.batches import build_batch
from harness.commands import Klamm
from harness.transactions import Transactor
from retention import steps
from retention.steps import MEMORY, fetched, is_on_disk, offset_at, secret, values

pytestmark = pytest.mark.klamm_only

RECORD_LIST_TOO_LARGE, INVALID_CONFIG = 18, 40


@pytest.mark.parametrize("kill", [True, False], ids=["killed", "stopped"])
def test_no_record_reaches_the_disk_and_no_offset_comes_again(start_broker, kill):
    broker, volatile, durable = start_broker(), secret(), secret()
    with broker.connect() as wire:
        calls.create_topic(wire, "volatile", configs=MEMORY)
        calls.create_topic(wire, "durable")
        calls.produce(wire, "volatile", [volatile] * 3)
        calls.produce(wire, "durable", [durable])
        assert values(wire, "volatile") == [volatile] * 3
    assert is_on_disk(broker, durable) and not is_on_disk(broker, volatile)

    broker.restart(kill=kill)

    assert not is_on_disk(broker, volatile)
    with broker.connect() as wire:
        calls.wait_until_led(wire, "volatile")
        assert (values(wire, "volatile"), values(wire, "durable")) == ([], [durable])
        start = offset_at(wire, "volatile")
        assert calls.produce(wire, "volatile", [b"after"]) == start >= 3
        assert fetched(wire, "volatile", 3) == [b"after"]


def test_a_partition_and_a_node_keep_to_their_bounds(start_broker):
    broker = start_broker({"klamm.memory.max.bytes": 3 << 20})
    with broker.connect() as wire:
        calls.create_topic(wire, "small", configs=MEMORY | {"klamm.memory.bytes": 100_000})
        calls.create_topic(wire, "flooded", configs=MEMORY)
        for number in range(30):
            calls.produce(wire, "small", [bytes([number]) * 9_900])
        assert [value[0] for value in values(wire, "small")] == list(range(20, 30))
        refusal = calls.produce_raw(wire, "small", build_batch([bytes(100_000)]))
        assert refusal.error_code == RECORD_LIST_TOO_LARGE
        assert "klamm.memory.bytes=100000" in refusal.error_message

        for number in range(40):
            calls.produce(wire, "flooded", [bytes([number]) * 500_000])

        assert 2 << 20 < broker.metrics()["klamm_memory_topic_bytes"] <= 3 << 20
        assert len(values(wire, "small")) == 10
        start = offset_at(wire, "flooded")
        assert values(wire, "flooded") == [bytes([n]) * 500_000 for n in range(start, 40)]
        assert fetched(wire, "flooded", 0)[0][0] == start >= 34


def test_a_transaction_spans_a_memory_topic_and_a_durable_one(broker, wire, name):
    calls.create_topic(wire, f"{name}-memory", configs=MEMORY)
    calls.create_topic(wire, f"{name}-disk")
    transactor, volatile = Transactor(wire, name, is_implicit=True), secret()
    for value, commits in ((b"aborted", False), (volatile, True)):
        assert transactor.send(f"{name}-memory", value) == transactor.send(f"{name}-disk", b"") == 0
        transactor.finish(commits)

    read = Klamm(broker)(
        "consume", f"{name}-memory", "--from-beginning", "-n", 1, "--read-committed"
    )
    assert read == f"{volatile.decode()}\n"
    assert not is_on_disk(broker, volatile)


def test_a_namespace_decides_only_for_the_topics_made_afterwards(broker):
    admin, klamm = Admin(broker), Klamm(broker)
    admin.create_namespace("acme/fleeting")
    klamm("topic", "create", "acme/fleeting/before")
    klamm("namespace", "alter", "acme/fleeting", "--config", "klamm.storage=memory")
    klamm("produce", "acme/fleeting/on-first-use", stdin="v\n")
    klamm("topic", "create", "persistent://acme/fleeting/asked")
    klamm("namespace", "alter", "acme/fleeting", "--delete-config", "klamm.storage")

    on_disk = [f"persistent://acme/fleeting/{name}" for name in ("asked", "before")]
    assert admin("GET", "persistent/acme/fleeting") == on_disk
    in_memory = ["non-persistent://acme/fleeting/on-first-use"]
    assert admin("GET", "non-persistent/acme/fleeting") == in_memory
    assert klamm.json("namespace", "describe", "acme/fleeting")["topics"] == 3
    with steps.enter(broker.connect(), "acme/fleeting") as wire:
        refusal = steps.alter(wire, "before", "klamm.storage", "memory")
    assert refusal.error_code == INVALID_CONFIG and "cannot change" in refusal.error_message


def test_the_commands_take_non_persistent_names(broker):
    Admin(broker).create_namespace("acme/live")
    klamm, value = Klamm(broker), secret()
    made, used, benched = (f"non-persistent://acme/live/{it}" for it in ("made", "used", "benched"))

    klamm("topic", "create", made)
    klamm("produce", used, stdin=f"{value.decode()}\n")
    klamm("bench", "produce", benched, "-n", 10)

    for topic in (made, used, benched):
        assert klamm.json("topic", "describe", topic)["configs"] == MEMORY
    assert klamm("consume", used, "--from-beginning", "-e") == f"{value.decode()}\n"
    assert not is_on_disk(broker, value)
    klamm("group", "reset-offsets", "g", "--to-earliest", "-t", used)
    klamm("topic", "delete", made)

    klamm("topic", "create", "acme/live/made")
    for command in (["topic", "delete"], ["produce"]):
        assert '"made" is on disk' in klamm.error(*command, made, stdin="v\n")
    assert "not disk" in klamm.error("topic", "create", f"{made}-2", "-c", "klamm.storage=disk")
