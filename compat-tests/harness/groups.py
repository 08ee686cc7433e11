"""Watches a consumer group from the broker's side, whichever clients are in it."""

from . import calls
from .broker import Broker
from .codec import Codec, Reader
from .waiting import wait_for
from .wire import Connection


def _partitions(assignment: bytes) -> list[int]:
    if not assignment:
        return []
    # Later versions only add fields at the end.
    topics = Codec("ConsumerProtocolAssignment", 0).read(Reader(assignment[2:]))
    return sorted(index for topic in topics.assigned_partitions for index in topic.partitions)


class GroupScene:
    """A topic and a group, both called `name`. Records arrive in waves, a few to each partition."""

    PARTITIONS = 4
    WAVE = 5

    def __init__(self, broker: Broker, name: str) -> None:
        self.broker = broker
        self.name = name
        self.end_offset = 0
        self.written: list[str] = []
        with broker.connect() as wire:
            calls.create_topic(wire, name, self.PARTITIONS)
            calls.wait_for_coordinator(wire, name)

    def wait_until_shared_by(self, count: int) -> dict[str, list[int]]:
        """Returns each member's partitions, once the members have equal shares of them all."""
        return self._wait_for_sizes([self.PARTITIONS // count] * count)

    def wait_until_led_by_one_of(self, count: int) -> dict[str, list[int]]:
        """The same, once one member has them all."""
        return self._wait_for_sizes([0] * (count - 1) + [self.PARTITIONS])

    def _wait_for_sizes(self, sizes: list[int]) -> dict[str, list[int]]:
        def shares() -> dict[str, list[int]] | None:
            found = self._stable_shares(wire)
            return found if sorted(map(len, found.values())) == sizes else None

        with self.broker.connect() as wire:
            return wait_for(f"{self.name} to be in shares of {sizes}", shares)

    def _stable_shares(self, wire: Connection) -> dict[str, list[int]]:
        classic = calls.describe_group(wire, self.name)
        if classic.group_state == "Stable":
            return {m.member_id: _partitions(m.member_assignment) for m in classic.members}
        if classic.group_state != "Dead":
            return {}
        modern = wire.call("ConsumerGroupDescribe", 0, group_ids=[self.name]).groups[0]
        return {
            m.member_id: sorted(p for t in m.assignment.topic_partitions for p in t.partitions)
            for m in modern.members
            if modern.group_state == "Stable"
        }

    def generation(self) -> int:
        """No API reports it, but only a heartbeat that names it succeeds."""
        with self.broker.connect() as wire:
            member = calls.describe_group(wire, self.name).members[0].member_id
            beat = {"group_id": self.name, "member_id": member}
            return next(
                guess
                for guess in range(1, 100)
                if wire.call("Heartbeat", 2, generation_id=guess, **beat).error_code == 0
            )

    def write_wave(self) -> list[str]:
        before = len(self.written)
        with self.broker.connect() as wire:
            calls.wait_until_led(wire, self.name, self.PARTITIONS)
            for partition in range(self.PARTITIONS):
                values = [f"{partition}@{self.end_offset + n}" for n in range(self.WAVE)]
                calls.produce(wire, self.name, [value.encode() for value in values], partition)
                self.written += values
        self.end_offset += self.WAVE
        return self.written[before:]

    def committed(self) -> dict[int, int]:
        with self.broker.connect() as wire:
            return calls.committed_offsets(wire, self.name, self.name)

    def is_caught_up(self) -> bool:
        return self.committed() == dict.fromkeys(range(self.PARTITIONS), self.end_offset)

    def pass_wave(self) -> list[str]:
        """Writes a wave, and waits until the group has committed it."""
        wave = self.write_wave()
        wait_for(f"{self.name} to commit offset {self.end_offset}", self.is_caught_up)
        return wave
