"""`klamm backup` and `klamm restore`."""

import json
import os
import signal
import threading
import urllib.request
from contextlib import contextmanager

import pytest
from confluent_kafka import Producer

from cluster.steps import BRISK
from harness import calls, shares
from harness.access import list_acls
from harness.batches import Record
from harness.broker import free_port
from harness.commands import Klamm
from harness.peers import peer
from harness.processes import Background, run
from harness.registry import Registry
from harness.security import Security, login
from harness.transactions import Transactor
from harness.waiting import wait_for
from links import steps

pytestmark = pytest.mark.klamm_only

COMPACTED = {"cleanup.policy": "compact", "segment.ms": 1, "min.cleanable.dirty.ratio": 0}
EAGER = {"log.cleaner.backoff.ms": 20}
LAZY = {"log.cleaner.backoff.ms": 3_600_000}


@pytest.fixture
def place(tmp_path):
    return tmp_path / "backups of today"


def table(node, topic):
    latest = {it.key: it.value for it in steps.records(node, topic)}
    return {key: value for key, value in latest.items() if value is not None}


def compact_until(node, topic, is_done):
    """Each write closes the segment before it."""

    def nudge():
        steps.write(node, topic, Record(b"", b"nudge"))
        return is_done([it.key for it in steps.records(node, topic)])

    wait_for("the compaction", nudge, interval=0.03)


def test_every_kind_of_log_comes_back_byte_for_byte(start_broker, place):
    old, new = start_broker(EAGER), start_broker(LAZY)
    steps.create(old, "orders", 3, {"retention.ms": 123_456_789})
    steps.write(old, "orders", b"a", b"b", b"c", partition=2)
    steps.fill(old, "orders", 14, 900_000)
    steps.trim(old, "orders", 3)
    steps.create(old, "emptied")
    steps.write(old, "emptied", b"a", b"b")
    steps.trim(old, "emptied", 2)
    steps.create(old, "table", configs=COMPACTED)
    steps.write(old, "table", *(Record(b"%d" % n, b"%d" % (n % 3)) for n in range(9)))
    compact_until(old, "table", lambda keys: keys.count(b"0") == 1)
    steps.configure(old, "table", {"min.compaction.lag.ms": 3_600_000})
    steps.create(old, "ring", configs={"klamm.storage": "memory"})
    steps.write(old, "ring", b"fleeting")
    steps.create(old, "paid")
    with old.connect() as wire:
        transactor = Transactor(wire, "payer", is_implicit=True)
        for value, commit in (b"kept", True), (b"aborted", False):
            transactor.send("paid", value)
            transactor.finish(commit)
        transactor.send("paid", b"open")

    assert Klamm(old).json("backup", place)["topics"] == 5
    assert "Restored 5 topic(s)" in Klamm(new)("restore", place)

    assert place.stat().st_mode & 0o077 == 0
    assert steps.topics(new) == steps.topics(old)
    steps.assert_mirrored(old, new, "orders")
    assert steps.values(new, "orders", 2) == [b"a", b"b", b"c"]
    assert (steps.start(new, "orders"), steps.served_end(new, "orders", 1)) == (3, 0)
    assert steps.settings(new, "orders")["retention.ms"] == "123456789"
    assert (steps.start(new, "emptied"), steps.write(new, "emptied", b"next")) == (2, 2)
    steps.assert_mirrored(old, new, "table")
    assert steps.values(new, "ring") == [] and steps.write(new, "ring", b"again") == 0
    with new.connect() as wire:
        successor = Transactor(wire, "payer", is_implicit=True)
        successor.send("paid", b"next")
        successor.finish(True)
    assert successor.id > transactor.id
    assert steps.committed_values(new, "paid") == [b"kept", b"next"]
    new.restart(kill=True)
    steps.assert_mirrored(old, new, "orders")


def test_tenants_users_schemas_and_groups_come_back(start_broker, place):
    old, new = (start_broker(security=Security(["stranger"])) for _ in range(2))
    klamm, topic = Klamm(old), "acme/shop/orders"
    klamm("tenant", "create", "acme", "--admin", "ann", "--config", "retention.ms=86400001")
    klamm("namespace", "create", "acme/shop", "--config", "klamm.schema.validation=payload")
    klamm("user", "create", "acme/shop/app", stdin="app-secret")
    klamm("acl", "add", "acme/shop/app", "--consumer", "--topic", "orders", "--group", "*")
    klamm("schema", "declare", topic, "n:int")
    klamm("produce", topic, stdin="[1]\n[2]\n[3]")
    changed = ["-c", "klamm.storage=memory", "-c", "klamm.quota.partitions=0"]
    klamm("namespace", "alter", "acme/shop", *changed)
    inside = login("acme/shop/admin")
    with old.connect(login=inside) as wire:
        calls.commit_offsets(wire, "billing", "orders", {0: 2})
        calls.succeeded(shares.move_cursors(wire, "workers", "orders", {0: 1}))
        calls.configure_group(wire, "workers", {"share.delivery.count.limit": 3})
        acls = list_acls(wire)

    assert "administrator" in Klamm(old, login("stranger")).error("backup", place)
    klamm("backup", place)
    assert "administrator" in Klamm(new, login("stranger")).error("restore", place)
    Klamm(new)("restore", place)

    for kind, name in ("tenant", "acme"), ("namespace", "acme/shop"):
        assert Klamm(new).json(kind, "describe", name) == klamm.json(kind, "describe", name)
    app = Klamm(new, login("acme/shop/app", "SCRAM-SHA-256"))
    assert app("consume", "orders", "-g", "billing", "-e") == '{"n":3}\n'
    assert Registry(new, inside).register("next", '"int"') == 2
    with new.connect(login=inside) as wire:
        assert list_acls(wire) == acls
        assert shares.cursors(wire, "workers")["orders", 0].start_offset == 1
        assert calls.group_configs(wire, "workers")["share.delivery.count.limit"] == "3"

    klamm("user", "delete", "acme/shop/app")
    klamm("restore", place, "--if-not-exists")
    assert "app" not in klamm("user", "list", "--namespace", "acme/shop")


def test_a_group_with_members_holds_a_restore_up_until_they_have_gone(start_broker, place):
    node = start_broker()
    klamm = Klamm(node)
    for topic in "orders", "other":
        steps.create(node, topic)
        steps.write(node, topic, b"a", b"b")
    steps.commit(node, "billing", {0: 1})
    klamm("backup", place)
    steps.delete(node, "orders")

    with klamm.start("consume", "other", "--from-beginning", "-g", "billing") as member:
        member.wait_for_lines(2)
        assert "it has members" in klamm.error("restore", place, "--topic", "orders")
        member.finish(signal.SIGTERM)
    klamm("restore", place, "--topic", "orders")
    assert steps.committed(node, "billing") == {0: 1}


def test_a_later_backup_copies_only_what_is_new_and_old_ones_can_go(start_broker, place):
    node = start_broker()
    klamm = Klamm(node)
    steps.create(node, "orders")
    steps.fill(node, "orders", 10)
    first = klamm.json("backup", place)
    steps.fill(node, "orders", 1)
    node.restart()
    second, third = klamm.json("backup", place), klamm.json("backup", place)
    assert (second["copied_bytes"], third["copied_bytes"]) == (first["bytes"] // 10, 0)
    assert klamm.json("backup", place, "--list") == [first, second, third]

    klamm("restore", place, "--topic", "orders", "--as", "then", "--backup", 1)
    klamm("restore", place, "--topic", "orders", "--as", "now", "-c", "retention.ms=-1")
    assert steps.values(node, "then") == steps.values(node, "orders")[:10]
    steps.assert_mirrored(node, node, "orders", named="now")
    assert steps.settings(node, "now")["retention.ms"] == "-1"

    steps.delete(node, "then")
    steps.delete(node, "now")
    steps.trim(node, "orders", 10)
    last = klamm.json("backup", place, "--keep", 1)
    assert klamm.json("backup", place, "--list") == [last] and last["copied_bytes"] == 0
    assert [it.stat().st_size for it in (place / "records").iterdir()] == [last["bytes"]]
    assert klamm.json("backup", place, "--verify") == last
    assert "another cluster" in Klamm(start_broker()).error("backup", place, "--keep", 1)


def test_a_key_that_was_deleted_between_two_backups_stays_deleted(start_broker, place):
    node = start_broker(EAGER)
    steps.create(node, "table", configs=COMPACTED)
    steps.write(node, "table", Record(b"1", b"kept"), Record(b"2", b"deleted"))
    Klamm(node)("backup", place)
    steps.write(node, "table", Record(None, b"deleted"))
    steps.configure(node, "table", {"delete.retention.ms": 1})
    compact_until(node, "table", lambda keys: b"deleted" not in keys)
    steps.configure(node, "table", {"delete.retention.ms": None})

    Klamm(node)("backup", place)
    Klamm(node)("restore", place, "--topic", "table", "--as", "back")
    assert table(node, "back") == {b"kept": b"1", b"nudge": b""}


def test_compaction_and_acknowledgement_wait_for_a_backup_even_through_a_restart(start_broker):
    def hold(step):
        with node.connect() as wire:
            return wire.call("Backup", 0, ask=bytes([0, 7, step])).error_code

    node = start_broker(EAGER | {"klamm.trim.interval.ms": 10})
    end, begin, renew = range(3)
    assert hold(begin) == 0
    node.restart()
    steps.create(node, "jobs", configs={"klamm.retention.acked": "true"})
    steps.write(node, "jobs", b"job")
    steps.commit(node, "workers", {0: 1}, "jobs")
    steps.create(node, "table", configs=COMPACTED)
    steps.write(node, "table", *(Record(b"%d" % n, b"key") for n in range(5)))
    compact_until(node, "table", lambda keys: keys.count(b"nudge") >= 15)
    assert len(steps.values(node, "table")) >= 20
    assert steps.values(node, "jobs") == [b"job"]

    assert [hold(step) == 0 for step in (renew, end, renew)] == [True, True, False]
    wait_for("the job to go", lambda: steps.start(node, "jobs") == 1)
    wait_for("the compaction", lambda: b"0" not in steps.values(node, "table"))


def test_damage_is_named_and_a_restore_goes_on_where_it_stopped(start_broker, place):
    node = start_broker()
    klamm = Klamm(node)
    steps.create(node, "orders")
    steps.fill(node, "orders", 12, 900_000)
    klamm("backup", place)
    assert "exist: orders" in klamm.error("restore", place)
    assert "Restored 0" in klamm("restore", place, "--if-not-exists")
    assert "no topic" in klamm.error("restore", place, "--topic", "Orders")
    assert "no such backup" in klamm.error("restore", place, "--backup", 2)

    pack = max((place / "records").iterdir())
    sound = pack.read_bytes()
    pack.write_bytes(sound[:3] + bytes([sound[3] ^ 1]) + sound[4:])
    restoring = ["restore", place, "--topic", "orders", "--as", "back"]
    assert pack.name in klamm.error("backup", place, "--verify")
    assert "damaged" in klamm.error(*restoring)
    assert 0 < steps.served_end(node, "back") < 12
    assert steps.attempt(node, "back")[0] == steps.POLICY_VIOLATION

    pack.write_bytes(sound)
    node.restart(kill=True)
    klamm(*restoring)
    steps.assert_mirrored(node, node, "orders", named="back")
    assert steps.write(node, "back", b"next") == 12
    assert "exist: back" in klamm.error(*restoring)
    assert steps.served_end(node, "back") == 13

    pack.unlink()
    assert klamm.json("backup", place)["copied_bytes"] > len(sound)
    klamm("backup", place, "--verify")


@contextmanager
def transferring(address, lane):
    """Each transaction writes its number to every partition of two topics."""
    stop, committed = threading.Event(), []

    def work():
        producer = Producer(
            {"bootstrap.servers": address, "transactional.id": lane, "linger.ms": 0}
        )
        producer.init_transactions(60)
        while not stop.is_set():
            producer.begin_transaction()
            for topic, index in PARTITIONS:
                producer.produce(topic, f"{lane}{len(committed)}", partition=index)
            producer.flush(60)
            producer.commit_transaction(60)
            committed.append(lane)

    worker = threading.Thread(target=work)
    worker.start()
    try:
        yield committed
    finally:
        stop.set()
        worker.join()


PARTITIONS = [(topic, index) for topic in ("debits", "credits") for index in range(3)]


def test_no_transaction_of_a_busy_cluster_is_backed_up_in_part(start_cluster, start_broker, place):
    cluster, backups = start_cluster(BRISK), 10
    for topic in "debits", "credits":
        cluster.create_topic(topic, 3)
    with transferring(cluster.address, "a") as one, transferring(cluster.address, "b") as other:
        wait_for("both to commit", lambda: one and other)
        for number in range(backups):
            Klamm(cluster[1 + number % 3])("backup", place)

    new, seen = start_broker({"klamm.durability": "os"}), []
    for number in range(1, backups + 1):
        restoring = Klamm(new).command("restore", place, "--backup", number)
        assert "only 1 broker(s)" in run(restoring).stderr
        first, *rest = (sorted(steps.committed_values(new, *it)) for it in PARTITIONS)
        assert rest == [first] * 5
        seen.append(len(first))
        steps.delete(new, "debits")
        steps.delete(new, "credits")
    assert seen == sorted(seen) and seen[0] < seen[-1]


def test_a_broker_may_die_during_a_backup_and_during_a_restore(start_cluster, place):
    cluster = start_cluster(BRISK | {"min.insync.replicas": 2})
    cluster.create_topic("orders", [[2, 3, 1]])
    steps.fill(cluster, "orders", 50, 900_000)
    klamm = Klamm(cluster[1])

    with klamm.start("backup", place) as backup:
        wait_for("a first pack", lambda: any(place.glob("records/*")), interval=0.001)
        cluster[2].kill()
        backup.finish()
    cluster.start(2).wait_until_in_sync()
    with klamm.start("restore", place, "--topic", "orders", "--as", "back") as restore:
        wait_for("the topic", lambda: ("back", 0) in cluster.partitions(), interval=0.001)
        wait_for("some records", lambda: steps.offset(cluster, "back") > 0, interval=0.001)
        cluster.leader("back").kill()
        restore.finish()
    steps.assert_mirrored(cluster, cluster, "orders", named="back")


def test_s3(start_broker, tmp_path):
    (tmp_path / "s3" / "bucket").mkdir(parents=True)
    address, (user, password) = f"127.0.0.1:{free_port()}", ("backups", "backups-secret")
    server = ["env", f"MINIO_ROOT_USER={user}", f"MINIO_ROOT_PASSWORD={password}"]
    server += ["MINIO_UPDATE=off", "MINIO_BROWSER=off", f"HOME={tmp_path}"]
    server += [peer("minio/env/bin/minio"), "server", "--quiet", "--address", address]
    access = {"AWS_ENDPOINT": f"http://{address}", "AWS_ALLOW_HTTP": "true", "NO_PROXY": "*"}
    access |= {"AWS_ACCESS_KEY_ID": user, "AWS_SECRET_ACCESS_KEY": password}
    old, new, place = start_broker(), start_broker(), "s3://bucket/clusters/one"

    def is_up():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return opener.open(f"http://{address}/minio/health/cluster").status == 200
        except OSError:
            return False

    def klamm(node, *words, status=0, **changed):
        command = Klamm(node).command(*words, "--json")
        result = run(command, status=status, environment=access | changed)
        return result.stderr if status else json.loads(result.stdout)

    with Background([*server, tmp_path / "s3"]):
        steps.create(old, "orders")
        steps.fill(old, "orders", 10, 900_000)
        wait_for("the S3 server", is_up)
        assert "403" in klamm(old, "backup", place, status=1, AWS_SECRET_ACCESS_KEY="wrong")
        whole = klamm(old, "backup", place)["bytes"]
        steps.write(old, "orders", os.urandom(100))
        assert klamm(old, "backup", place)["copied_bytes"] < 200
        assert klamm(old, "backup", place, "--full", "--keep", 1)["copied_bytes"] > whole
        assert [it["backup"] for it in klamm(old, "backup", place, "--list")] == [3]
        klamm(new, "restore", place)
    steps.assert_mirrored(old, new, "orders")
