"""Flink's exactly-once sink: see apps/NumberingJob.java."""

from collections import Counter

import pytest

from harness import calls
from harness.batches import Record
from harness.java_programs import java_program
from harness.pipelines import SHORT_SESSIONS, Feeder, Output
from harness.processes import Background


@pytest.mark.long
def test_a_restored_job_commits_what_its_checkpoint_prepared(start_broker, tmp_path):
    broker = start_broker(SHORT_SESSIONS)
    with broker.connect() as wire:
        calls.create_topic(wire, "words", 2)
    numbered = Output(broker, "numbered", 2)
    checkpoints = tmp_path / "checkpoints"
    command = java_program("flink", "NumberingJob", broker.address, checkpoints, scratch=tmp_path)

    with Feeder(broker, "words", lambda number: Record(b"word-%d" % (number % 17))) as feeder:
        with Background(command) as job:
            job.wait_for("output after the start", numbered.is_in_mid_work())
            broker.restart(kill=True)
            job.wait_for("output after the broker's kill", numbered.is_in_mid_work())

            job.write("stop before the next commit\n")
            job.wait_for_lines(1)
            metadata = f"*/chk-{job.lines[0]}/_metadata"
            job.wait_for("the checkpoint", lambda: list(checkpoints.glob(metadata)))
            broker.kill()
        broker.start()
        assert numbered.has_open_transaction()

        (restored,) = checkpoints.glob(metadata)
        with Background([*command, restored.parent]) as job:
            job.wait_for("output after the restoring", numbered.is_in_mid_work())
            words = feeder.finish()
            job.wait_for("every word", lambda: len(numbered.read()) >= len(words))
            found = numbered.read_final()

    totals = Counter(record.value for record in words)
    expected = [b"%b %d" % (word, n + 1) for word, total in totals.items() for n in range(total)]
    assert sorted(record.value for record in found) == sorted(expected)
