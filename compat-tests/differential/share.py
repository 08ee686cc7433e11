"""Share groups: their members and cursors, and the delivery of records."""

from typing import Any

from harness import calls, shares
from harness.codec import Message
from harness.shares import ACCEPT, CLOSE, GAP, OPEN, REJECT, RELEASE, RENEW

from .groups import administer, prepare
from .side import Side

SETTINGS = {"group.share.assignment.interval.ms": 0, "group.share.assignor.offload.enable": "false"}


def run_members(side: Side, name: str) -> None:
    """The members share one partition, since Kafka would deal several out among them."""
    prepare(side, name)
    topics = [f"{name}-first", f"{name}-second"]
    for topic in topics:
        calls.create_topic(side.wire, topic)
        calls.produce(side.wire, topic, [b"x"] * 9)
    # Kafka takes one more epoch, at a time of its own, to assign a topic that is new to a group.
    founding = shares.join(side.wire, name, "founder", *topics).member_epoch
    shares.heartbeat(side.wire, name, "founder", -1)

    def count_epochs_from_the_founding(reply: Any) -> None:
        for item in [reply, *reply.get("groups", [])]:
            for it in [item, *item.get("members", [])]:
                it.update({k: v - founding for k, v in it.items() if "epoch" in k and v > 0})
        reply.get("groups", []).sort(key=lambda group: group["group_id"])
        for group in reply.get("groups", []):
            # After a member has left, Kafka assigns anew only with the next heartbeat.
            del group["assignment_epoch"]
            group["members"].sort(key=lambda member: member["member_id"])

    epochs = dict.fromkeys("abc", 0)
    for _ in range(100):
        member = side.pick(*epochs)
        match side.pick("beat", "beat", "beat", "describe", "cursors", "other"):
            case "beat":
                reply = beat(side, name, member, epochs[member], topics[0])
                count_epochs_from_the_founding(side.amend())
                epochs[member] = epochs[member] if reply.error_code else max(reply.member_epoch, 0)
            case "describe":
                groups = [side.mostly(name, f"{name}-absent", "")]
                rights = side.pick(True, False)
                side.call(
                    "ShareGroupDescribe", group_ids=groups, include_authorized_operations=rights
                )
                count_epochs_from_the_founding(side.amend())
            case _ if not any(epochs.values()):
                # An empty group would be changed or deleted, and that comes last.
                pass
            case "cursors":
                manage_cursors(side, name, topics)
            case _:
                administer(side, name, "", -1)
    for member in epochs:
        shares.heartbeat(side.wire, name, member, -1)
    for _ in range(25):
        manage_cursors(side, name, topics)
    # Kafka fails to delete a group whose cursors have all been deleted.
    shares.move_cursors(side.wire, name, topics[0], {0: 0})
    side.call("DeleteGroups", groups_names=[name])
    side.call("ShareGroupDescribe", group_ids=[name])


def beat(side: Side, name: str, member: str, epoch: int, topic: str) -> Message:
    fields: dict[str, Any] = {"group_id": name, "member_id": member, "member_epoch": epoch}
    if epoch == 0 or side.rng.random() < 0.2:
        fields["subscribed_topic_names"] = side.pick([topic], [topic, "absent"], ["absent"])
    odd: list[dict[str, Any]] = [
        {"member_epoch": -1},
        {"member_epoch": -1},
        {"member_epoch": -2},
        {"member_epoch": 0},
        {"member_epoch": 999},
        {"subscribed_topic_names": None},
        {"group_id": ""},
        {"group_id": f"{name}-absent", "member_epoch": side.pick(-1, 1)},
        {"member_id": side.pick("", "x" * 37)},
        {"rack_id": side.pick("", "east")},
    ]
    return side.call("ShareGroupHeartbeat", **fields | side.mostly(side.mostly({}, *odd), *odd))


def manage_cursors(side: Side, name: str, topics: list[str]) -> None:
    topic = {"topic_name": side.mostly(side.pick(*topics), "absent")}
    match side.pick("describe", "describe", "alter", "alter", "delete"):
        case "describe":
            asked = side.pick(None, [topic | {"partitions": [0]}])
            group = {"group_id": side.mostly(name, f"{name}-absent"), "topics": asked}
            side.call("DescribeShareGroupOffsets", groups=[group])
        case "alter":
            start = {"partition_index": side.mostly(0, 7), "start_offset": side.rng.randrange(10)}
            moved = [topic | {"partitions": [start]}]
            side.call("AlterShareGroupOffsets", group_id=side.mostly(name, ""), topics=moved)
        case _:
            group_id = side.mostly(name, "", f"{name}-absent")
            side.call("DeleteShareGroupOffsets", group_id=group_id, topics=[topic])


class Taker:
    """Both brokers are asked for an exact number of records, or for all that there are."""

    def __init__(self, side: Side, name: str, member: str) -> None:
        self.side = side
        self.member = shares.Sharer(side.wire, name, name, member)
        self.held: list[int] = []
        self.seen = [0]

    def some_acks(self, end: int, *, releases: bool) -> list[shares.Ack]:
        side, release = self.side, RELEASE if releases else ACCEPT
        chosen = sorted(side.rng.sample(self.held, side.rng.randint(0, len(self.held))))
        acks: list[shares.Ack] = []
        for offset in chosen:
            verdict = side.pick(ACCEPT, ACCEPT, release, release, REJECT, GAP)
            if acks and acks[-1][1] == offset - 1 and side.pick(True, False):
                first, _, verdicts = acks.pop()
                assert isinstance(verdicts, list)
                acks.append((first, offset, [*verdicts, verdict]))
            else:
                acks.append((offset, offset, [verdict]))
        anywhere = side.pick(*self.seen)
        faults: list[list[shares.Ack]] = [
            [(anywhere, anywhere, ACCEPT)],
            [(anywhere, anywhere, release)],
            [*acks, (end + 5, end + 5, ACCEPT)],
            [(3, 2, ACCEPT)],
            [(0, 2, ACCEPT), (1, 3, ACCEPT)],
            [(0, 2, [ACCEPT, ACCEPT])],
            [(0, 0, side.pick([], [9], [RENEW]))],
        ]
        return side.mostly(side.mostly(acks, *faults), *faults)

    def send(self, api: str, version: int, acks: list[shares.Ack], **fields: Any) -> None:
        side = self.side
        odd: list[dict[str, Any]] = [
            {"share_session_epoch": self.member.epoch + 1},
            {"share_session_epoch": OPEN},
            {"member_id": side.pick(None, "", "stranger"), "share_session_epoch": 1},
            {"group_id": None},
        ]
        fields = self.member.request(acks) | fields | side.mostly({}, *odd)
        reply = side.call(api, version, **fields)
        if reply.error_code:
            return
        self.member.epoch = fields["share_session_epoch"] + 1
        results = shares.partition_results(reply)
        if not any(it.get("acknowledge_error_code") or it.error_code for it in results):
            ended = [(first, last) for first, last, verdict in acks if verdict != RENEW]
            self.held = [it for it in self.held if not any(a <= it <= b for a, b in ended)]
        if api == "ShareFetch":
            taken = shares.deliveries(reply)
            self.held += [it.offset for it in taken]
            self.seen += [it.offset for it in taken]
            # Klamm may leave out the records that were not acquired, and cuts its ranges elsewhere.
            for result in (p for t in side.amend()["responses"] for p in t["partitions"]):
                result["records"] = [it.record and it.record.value for it in taken]
                result["acquired_records"] = [(it.offset, it.deliveries) for it in taken]

    def fetch(self, acks: list[shares.Ack]) -> None:
        version = self.side.version("ShareFetch")
        limit = self.side.pick(1, 2, 5, 500) if version > 1 else 500
        strict = {"max_records": limit, "share_acquire_mode": shares.RECORD_LIMIT}
        self.send("ShareFetch", version, acks, max_wait_ms=20, batch_size=500, **strict)


def run_records(side: Side, name: str) -> None:
    """With a limit of two deliveries, below which Kafka does not shrink a redelivery."""
    queue = shares.Queue(side.wire, name, {shares.DELIVERY_LIMIT: 2, shares.LOCK_MS: 60_000})
    side.settle()
    queue.write([b"first"])
    # Kafka's first fetch loads the cursor, and may come back empty. The record stays held, since
    # Kafka refuses an acknowledgement with another code while it tracks no record at all.
    shares.Sharer(side.wire, name, name, "keeper").take()
    takers, end = [Taker(side, name, member) for member in "ab"], 1
    for _ in range(120):
        taker = side.pick(*takers)
        match side.pick("write", "fetch", "fetch", "both", "acknowledge", "acknowledge", "other"):
            case "write":
                count = side.rng.randint(1, 6)
                queue.write([b"%d" % offset for offset in range(end, end + count)])
                end += count
            case "fetch":
                taker.fetch([])
            case "both":
                # In Kafka, a fetch races with its own releases.
                taker.fetch(taker.some_acks(end, releases=False))
            case "acknowledge":
                acks = taker.some_acks(end, releases=True)
                taker.send("ShareAcknowledge", side.version("ShareAcknowledge"), acks)
            case _ if side.pick(True, False):
                renewals: list[shares.Ack] = [(it, it, RENEW) for it in sorted(taker.held)]
                api = side.pick("ShareFetch", "ShareAcknowledge")
                nothing = {"max_bytes": side.mostly(0, 1)} if api == "ShareFetch" else {}
                taker.send(api, 2, renewals, is_renew_ack=True, **nothing)
            case _:
                side.call("DescribeShareGroupOffsets", groups=[{"group_id": name, "topics": None}])
    for taker, api in zip(takers, ("ShareFetch", "ShareAcknowledge"), strict=True):
        for _ in range(2):
            side.call(api, **taker.member.request() | {"share_session_epoch": CLOSE})
