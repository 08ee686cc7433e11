"""One registry on three nodes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import calls
from harness.batches import build_batch, varint
from harness.registry import Registry, draft, envelope, record
from harness.waiting import wait_for

pytestmark = pytest.mark.klamm_only


def test_every_node_gives_the_same_answers_at_once_and_after_a_failover(start_cluster):
    cluster = start_cluster()
    nodes = list(cluster)
    registries = [Registry(node) for node in nodes]
    registries[0]("PUT", "config", {"compatibility": "NONE"})

    def register(number):
        schema = record(f"f{number // 2}:int")
        schema_id = registries[number % 3].register("rows-value", schema)
        assert registries[(number + 1) % 3]("GET", f"schemas/ids/{schema_id}/schema") == schema
        return schema_id

    with ThreadPoolExecutor(9) as pool:
        ids = list(pool.map(register, range(90)))
    assert ids[::2] == ids[1::2] and sorted(ids[::2]) == list(range(1, 46))
    assert registries[2]("GET", "subjects/rows-value/versions") == list(range(1, 46))

    controller = cluster.quorum_leader()
    before = Registry(controller)("GET", "schemas")
    controller.kill()
    survivor = next(node for node in nodes if node is not controller)
    path, new = "subjects/rows-value/versions", draft(record("last:int"))
    wait_for("a new controller", lambda: Registry(survivor).request("POST", path, new)[0] == 200)
    controller.wipe()
    controller.start()
    *kept, last = Registry(controller)("GET", "schemas")
    assert kept == before and last["id"] == 46


def test_a_leader_that_is_behind_refuses_no_record_for_good(start_cluster):
    cluster = start_cluster()
    controller = cluster.quorum_leader()
    leader = next(node for node in cluster if node is not controller)
    with leader.connect() as wire:
        checked = {"klamm.schema.validation": "payload"}
        cluster.create_topic("rows", [[leader.id]], checked)
        Registry(controller)("PUT", "config", {"compatibility": "NONE"})
        for number in range(10):
            # The request waits in the socket, and races the news of its schema.
            leader.pause()
            schema = Registry(controller).register("rows-value", record(f"f{number}:int"))
            data = [{"index": 0, "records": build_batch([envelope(schema, varint(1))])}]
            topics = [{"name": "rows", "partition_data": data}]
            wire.send("Produce", 9, acks=-1, timeout_ms=30_000, topic_data=topics)
            leader.resume()
            calls.succeeded(wire.receive().responses[0].partition_responses[0])

    for node in cluster:
        if node is not leader:
            node.kill()
    assert Registry(leader)("GET", "schemas/ids/10/schema") == record("f9:int")
    assert Registry(leader).code("GET", "schemas/ids/11") == 503
