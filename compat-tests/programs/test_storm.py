"""Storm's own spout, ackers and bolt: see apps/DoubleAndTriple.java."""

import json

import pytest

from harness import calls
from harness.batches import Record
from harness.java_programs import java_program
from harness.pipelines import SHORT_SESSIONS
from harness.processes import Background


class Numbers:
    """The topology's two topics. Each number is its record's offset."""

    def __init__(self, broker):
        self.broker, self.count = broker, 0
        with broker.connect() as wire:
            calls.create_topic(wire, "numbers")
            calls.create_topic(wire, "pairs")

    def write(self, *fates):
        records = [Record(b"%d" % n, fate.encode()) for n, fate in enumerate(fates, self.count)]
        with self.broker.connect() as wire:
            calls.wait_until_led(wire, "numbers")
            assert calls.produce(wire, "numbers", records) == self.count
        self.count += len(fates)

    def progress(self):
        """The committed offset and the numbers that have their pair, which all before it must."""
        with self.broker.connect() as wire:
            committed = calls.committed_offsets(wire, "storm", "numbers").get(0, 0)
            calls.wait_until_led(wire, "pairs")
            pairs = {(int(it.key), int(it.value)) for it in calls.read_records(wire, "pairs")}
        done = {n for n in range(self.count) if (2 * n, 3 * n) in pairs}
        assert len(done) == len(pairs) and done >= set(range(committed)), (committed, pairs)
        return committed, done


@pytest.mark.long
def test_tuples_are_replayed_and_commits_never_pass_one_that_is_open(start_broker, tmp_path):
    broker = start_broker(SHORT_SESSIONS)
    numbers = Numbers(broker)
    command = java_program("storm", "DoubleAndTriple", broker.address, scratch=tmp_path)

    def wait_for(committed, done):
        storm.wait_for(
            f"commit {committed} and the pairs of {done}",
            lambda: numbers.progress() == (committed, done),
        )

    def wait_for_a_replay_of(held):
        """It takes a timeout, in which the spout has had many turns to commit."""
        before = storm.lines.count(str(held))
        storm.wait_for(
            f"a replay of {held}",
            lambda: numbers.progress()[0] == held and storm.lines.count(str(held)) > before,
        )

    numbers.write("pass", "fail", "drop", "pass", "hold", "pass")
    with Background(command) as storm:
        wait_for(4, {0, 1, 2, 3, 5})
        assert storm.lines.count("1") >= 2 and storm.lines.count("2") >= 2

        broker.restart(kill=True)
        numbers.write("pass", "fail")
        wait_for(4, {0, 1, 2, 3, 5, 6, 7})
        wait_for_a_replay_of(4)

        storm.write("release\n")
        wait_for(8, set(range(8)))

    # By this a spout tells its own topology's commits from those of another.
    with broker.connect() as wire:
        (topic,) = wire.call("OffsetFetch", 7, group_id="storm", topics=None).topics
    assert json.loads(topic.partitions[0].metadata)["topologyId"].startswith("double-and-triple")
