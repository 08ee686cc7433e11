"""Under the name of one of Kafka's scripts, the binary prints what that script does."""

import shlex

import pytest

from harness import calls
from harness.batches import Record
from harness.peers import kafka_tool, klamm_binary
from harness.processes import Background, run
from links import steps

pytestmark = pytest.mark.klamm_only

FIELDS = ("timestamp", "partition", "offset", "headers", "key")
LAYOUT = " ".join(f"--formatter-property print.{it}=true" for it in FIELDS)
READINGS = [
    "topics --list",
    "topics --describe --exclude-internal",
    "topics --describe --topic nope",
    "topics --create --topic orders",
    "cluster cluster-id",
    "consumer-groups --describe --all-groups",
    "consumer-groups --describe --group live --members",
    "consumer-groups --describe --group live --group billing --state",
    "consumer-groups --list --state stable",
    "consumer-groups --reset-offsets --group billing --topic orders:0 --to-earliest",
    f"console-consumer --topic orders --from-beginning --max-messages 2 {LAYOUT}",
]


@pytest.fixture
def node(start_broker):
    return start_broker({"log.segment.bytes": 1 << 24})


@pytest.fixture
def ours(node, tmp_path):
    def call(line, stdin="", status=0):
        name, *arguments = shlex.split(line)
        script = tmp_path / f"kafka-{name}.sh"
        script.is_symlink() or script.symlink_to(klamm_binary())
        return run([script, *arguments, "--bootstrap-server", node.address], stdin, status=status)

    return call


def shown(result):
    return result.returncode, [line.rstrip(" ") for line in result.stdout.split("\n")]


def test_each_prints_what_kafkas_does(node, ours):
    long_name = "a-topic-with-a-long-name"
    with node.connect() as wire:
        calls.create_topic(wire, "orders", 2)
        calls.create_topic(wire, long_name)
        calls.produce(wire, "orders", [Record(b"v", b"k", [("a", b"1"), ("b", None)]), b"w"])
        calls.commit_offsets(wire, "billing", "orders", {0: 1, 1: 0})
        calls.commit_offsets(wire, "billing", long_name, {0: 0})
    member = ["consume", "orders", "--group", "live", "--from-beginning", "-b", node.address]
    with Background([klamm_binary(), *member]):
        steps.wait_for_commit(node, "live", {0: 2, 1: 0})
        for line in READINGS:
            command = kafka_tool(*shlex.split(line), "--bootstrap-server", node.address)
            assert shown(ours(line, status=None)) == shown(run(command, status=None)), line


@pytest.mark.parametrize(
    ("entity", "prefix"),
    [
        ("--topic orders", ""),
        ("--entity-type brokers --entity-name 1", "log."),
        ("--entity-type brokers --entity-default", "log."),
    ],
)
def test_settings_are_changed_and_shown_as_by_kafkas(node, ours, entity, prefix):
    def theirs(line):
        return run(kafka_tool(*shlex.split(line), "--bootstrap-server", node.address))

    steps.create(node, "orders")
    alter, describe = f"configs --alter {entity}", f"configs --describe {entity}"
    policy = f"{prefix}cleanup.policy"
    add = f"{alter} --add-config '{policy}=[compact,delete], {prefix}retention.ms = 5000'"
    said, described = shown(ours(add)), shown(ours(describe))
    assert described[1][1].startswith(f"  {policy}=compact,delete sensitive=false")

    ours(f"{alter} --delete-config {policy},{prefix}retention.ms")
    assert len(ours(describe).stdout.splitlines()) == 1
    assert "typo" in ours(f"{alter} --add-config typo=1", status=1).stderr
    assert (shown(theirs(add)), shown(theirs(describe))) == (said, described)


def test_topics_are_created_grown_and_deleted(node, ours):
    create = "topics --create --if-not-exists --partitions 2 --replication-factor 1 --topic"
    assert ours(f"{create} a --config cleanup.policy=compact").stdout == "Created topic a.\n"
    assert ours(f"{create} a").stdout == ""
    ours(f"{create} ab")
    ours("topics --alter --topic a --partitions 3")
    assert steps.topics(node) == {"a": 3, "ab": 2}
    assert steps.settings(node, "a")["cleanup.policy"] == "compact"

    ours("topics --delete --topic a")
    ours("topics --delete --topic a --if-exists")
    assert ours("topics --list --topic 'x,a.*'").stdout == "ab\n"


def test_records_go_through_the_console_and_a_group(node, ours):
    keyed = "--topic orders --property key.separator=:"
    ours(f"console-producer {keyed} --property parse.key=true --compression-codec", "a:1\nb:2\n")
    in_group = "--group billing --from-beginning --timeout-ms 200"
    read = ours(f"console-consumer {keyed} --property print.key=true {in_group}")
    assert (read.stdout, read.stderr) == ("a:1\nb:2\n", "Processed a total of 2 messages\n")
    assert (
        ours("console-consumer --topic orders --partition 0 --offset 1 --max-messages 1").stdout
        == "2\n"
    )
    assert (
        "line.separator"
        in ours("console-consumer --topic orders --property line.separator=,", status=1).stderr
    )

    reset = "consumer-groups --group billing --reset-offsets --all-topics"
    ours(f"{reset} --shift-by -1")
    assert steps.committed(node, "billing") == {0: 2}
    ours(f"{reset} --to-datetime 2020-01-01T00:00:00.000 --execute")
    assert steps.committed(node, "billing") == {0: 0}
    ours("consumer-groups --group billing --delete --topic orders", status=2)
    assert ours("consumer-groups --list").stdout == "billing\n"
    assert "('billing') was successful" in ours("consumer-groups --delete --group billing").stdout
    assert steps.groups(node) == set()


@pytest.mark.parametrize(
    "line",
    [
        "topics --delete --topic orders --unavailable-partitions",
        "topics --delete --topic orders --config retention.ms=1",
        "topics --delete --topic orders --partitions 2",
        "topics --alter --topic orders --partitions 2 --replication-factor 3",
        "consumer-groups --reset-offsets --group g --topic orders --by-duration 3600",
        "consumer-groups --reset-offsets --group g --topic orders --to-datetime 20240101",
        "consumer-groups --reset-offsets --group g --to-earliest",
        "configs --alter --topic orders",
        "configs --describe --topic orders --add-config retention.ms=1",
    ],
)
def test_what_kafkas_scripts_refuse_is_refused(ours, line):
    assert ours(line, status=2).stdout == ""


def test_a_reset_moves_no_more_than_kafkas(node, ours):
    with node.connect() as wire:
        calls.create_topic(wire, "orders", 2)
    for partition in 0, 1:
        steps.write(node, "orders", b"a", b"b", partition=partition)
    steps.commit(node, "billing", {0: 0})
    reset = "consumer-groups --reset-offsets --execute --group billing"

    assert "typo" in ours(f"{reset} --topic orders:0 --topic typo --shift-by 1", status=1).stderr
    assert steps.committed(node, "billing") == {0: 0}
    ours(f"{reset} --all-topics --to-latest")
    assert {at: it for at, it in steps.committed(node, "billing").items() if it >= 0} == {0: 2}


def test_a_consumer_takes_its_group_from_a_file_and_can_leave_it_uncommitted(node, ours, tmp_path):
    steps.create(node, "orders")
    steps.write(node, "orders", b"a", b"b")
    (file := tmp_path / "consumer.properties").write_text("group.id=g\nauto.offset.reset=earliest")
    one = f"console-consumer --topic orders --max-messages 1 --consumer.config {file}"

    peeked = ours(f"{one} --consumer-property enable.auto.commit=false")
    assert "warning" not in peeked.stderr
    assert [it.stdout for it in (peeked, ours(one), ours(one))] == ["a\n", "a\n", "b\n"]


def test_a_timestamp_is_named_by_its_own_batch(node, ours):
    steps.create(node, "orders")
    steps.write(node, "orders", b"a")
    ours("configs --alter --topic orders --add-config message.timestamp.type=LogAppendTime")
    steps.write(node, "orders", b"b")
    read = ours(f"console-consumer --topic orders --from-beginning --max-messages 2 {LAYOUT}")
    assert [it.split(":")[0] for it in read.stdout.splitlines()] == ["CreateTime", "LogAppendTime"]
