"""Pulsar's Python client as a consumer. Where Pulsar differs, a test says how."""

import re
import time

import pulsar
import pytest

from harness.waiting import wait_for
from pulsar_clients.steps import (
    PATIENCE_MS,
    TYPES,
    gather,
    numbers,
    poll,
    read,
    receive,
    send,
    send_all,
    subscribe,
    values,
)

pytestmark = [pytest.mark.klamm_only, pytest.mark.also_on_pulsar]


def stats(admin, topic):
    return admin("GET", f"persistent/public/default/{topic}/stats")["subscriptions"]


def test_a_new_subscription_starts_where_it_is_told_and_keeps_its_place(client, name):
    subscribe(client, name, "keeper").close()
    send(client, name, [b"before"])
    latest = subscribe(client, name, "latest", initial_position=pulsar.InitialPosition.Latest)
    latest.close()
    send(client, name, [b"after"])

    assert values(receive(subscribe(client, name, "latest"), 1)) == [b"after"]
    assert values(receive(subscribe(client, name, "earliest"), 2)) == [b"before", b"after"]


@pytest.mark.parametrize("kind", TYPES)
def test_only_what_was_not_acknowledged_comes_again_and_uncounted(client, name, kind):
    consumer = subscribe(client, name, kind=kind)
    send(client, name, numbers(6), partition_key="k")
    for message in receive(consumer, 6, acknowledge=False)[1::2]:
        consumer.acknowledge(message)
    consumer.close()

    consumer = subscribe(client, name, kind=kind)
    got = receive(consumer, 3)
    assert [(it.data(), it.redelivery_count()) for it in got] == [(b"0", 0), (b"2", 0), (b"4", 0)]
    assert poll(consumer) is None


@pytest.mark.parametrize("kind", ["exclusive", "failover"])
def test_a_cumulative_acknowledgement_covers_all_before(client, name, kind):
    consumer = subscribe(client, name, kind=kind)
    send(client, name, numbers(5))
    consumer.acknowledge_cumulative(receive(consumer, 3, acknowledge=False)[-1])
    consumer.close()
    assert values(receive(subscribe(client, name, kind=kind), 2)) == numbers(2, 3)


def test_an_id_can_be_acknowledged_by_a_later_consumer_before_it_comes_again(client, name):
    consumer = subscribe(client, name, receiver_queue_size=1)
    ids = send(client, name, numbers(5))
    consumer.acknowledge(ids[4])
    consumer.acknowledge(ids[3])
    consumer.close()

    consumer = subscribe(client, name)
    assert values(receive(consumer, 3)) == numbers(3)
    assert poll(consumer) is None


def test_exclusive_refuses_a_second_and_the_type_may_change_once_it_has_gone(client, name):
    first = subscribe(client, name, kind="exclusive")
    for kind in TYPES:
        with pytest.raises(pulsar.ConsumerBusy):
            subscribe(client, name, kind=kind)
    # The same name on another topic is another matter.
    subscribe(client, f"{name}-other", kind="shared")
    send(client, name, numbers(2))
    first.acknowledge(first.receive(PATIENCE_MS))
    first.close()

    assert values(receive(subscribe(client, name, kind="shared"), 1)) == [b"1"]


def test_failover_gives_all_to_one_and_the_rest_to_the_next(client, name):
    first, second = (subscribe(client, name, kind="failover", consumer_name=it) for it in "ab")
    send(client, name, numbers(6))
    assert values(receive(first, 2)) == numbers(2)
    assert values(receive(first, 4, acknowledge=False)) == numbers(4, 2)
    assert poll(second) is None

    first.close()
    assert values(receive(second, 4)) == numbers(4, 2)


def test_failover_on_a_partitioned_topic(client, admin, name, is_klamm):
    admin("PUT", f"persistent/public/default/{name}/partitions", 2)
    consumers = [subscribe(client, name, kind="failover", consumer_name=it) for it in "ab"]
    for index in range(2):
        send(client, f"{name}-partition-{index}", numbers(3))
    assert [len(it) for it in gather(consumers, 6)] == ([6, 0] if is_klamm else [3, 3])


def test_shared_spreads_messages_and_gives_each_to_one(client, name):
    consumers = [subscribe(client, name) for _ in range(3)]
    send(client, name, numbers(60))

    got = gather(consumers, 60)
    assert sorted(int(it.data()) for own in got for it in own) == list(range(60))
    assert all(got)


@pytest.mark.parametrize("field", ["partition_key", "ordering_key"])
def test_key_shared_keeps_each_key_with_one_consumer_in_order(client, name, field):
    consumers = [subscribe(client, name, kind="key_shared") for _ in range(3)]
    sent = [
        (it, {"partition_key": str(n), field: f"k{n % 40}"}) for n, it in enumerate(numbers(400))
    ]
    send_all(client.create_producer(name), sent)

    got = [[(getattr(it, field)(), int(it.data())) for it in own] for own in gather(consumers, 400)]
    assert all(got)
    for key in range(40):
        holdings = [[n for name, n in own if name == f"k{key}"] for own in got]
        assert [it for it in holdings if it] == [list(range(key, 400, 40))]


def test_key_shared_moves_a_key_only_once_its_holder_is_done_with_it(client, name):
    first, keys = subscribe(client, name, kind="key_shared"), [f"k{n}" for n in range(20)]
    producer = client.create_producer(name)
    send_all(producer, ((b"old", {"partition_key": key}) for key in keys))
    held = receive(first, 20, acknowledge=False)
    second = subscribe(client, name, kind="key_shared")
    send_all(producer, ((b"new", {"partition_key": key}) for key in keys))

    assert poll(second) is None
    for message in held:
        first.acknowledge(message)
    stayed, moved = gather([first, second], 20)
    assert moved and sorted(it.partition_key() for it in stayed + moved) == sorted(keys)


@pytest.mark.parametrize("kind", ["shared", "key_shared"])
def test_negative_acknowledgements_count_up_to_the_clients_dead_letters(client, name, kind):
    # More than Klamm's own limit for share consumers.
    policy = pulsar.ConsumerDeadLetterPolicy(6, f"{name}-dead", "kept")
    consumer = subscribe(client, name, kind=kind, dead_letter_policy=policy)
    send(client, name, [b"poison"], partition_key="k", properties={"a": "b"})
    counts = []
    for _ in range(7):
        counts.append((message := consumer.receive(PATIENCE_MS)).redelivery_count())
        consumer.negative_acknowledge(message)

    (letter,) = receive(subscribe(client, f"{name}-dead", "kept"), 1)
    assert counts == list(range(7))
    assert (letter.data(), letter.partition_key(), letter.properties()["a"]) == (
        b"poison",
        "k",
        "b",
    )
    assert poll(consumer) is None


def test_an_exclusive_consumer_gets_all_that_it_holds_again_in_order(client, name):
    consumer = subscribe(client, name, kind="exclusive")
    send(client, name, numbers(4))
    receive(consumer, 4, acknowledge=False)
    consumer.redeliver_unacknowledged_messages()
    assert [(it.data(), it.redelivery_count()) for it in receive(consumer, 4)] == [
        (it, 0) for it in numbers(4)
    ]


def test_a_consumer_is_sent_no_more_than_it_has_asked_for(client, admin, name):
    slow = subscribe(client, name, receiver_queue_size=5)
    send(client, name, numbers(30))
    wait_for("five in flight", lambda: stats(admin, name)["s"]["unackedMessages"] == 5)

    assert values(receive(subscribe(client, name), 25)) == numbers(25, 5)
    assert values(receive(slow, 5)) == numbers(5)


@pytest.mark.parametrize("kind", ["exclusive", "shared"])
def test_a_consumer_seeks_by_id_and_by_time(client, name, kind):
    consumer = subscribe(client, name, kind=kind, start_message_id_inclusive=True)
    subscribe(client, name, "keeper").close()
    ids = send(client, name, numbers(3))
    time.sleep(0.005)
    send(client, name, numbers(3, 3))
    fourth_ms = receive(consumer, 6)[3].publish_timestamp()

    for place, first in [(ids[1], 1), (fourth_ms, 3), (pulsar.MessageId.earliest, 0)]:
        consumer.seek(place)
        assert values(receive(consumer, 6 - first)) == numbers(6 - first, first)
    consumer.seek(pulsar.MessageId.earliest)
    consumer.seek(pulsar.MessageId.latest)
    send(client, name, [b"new"])
    assert values(receive(consumer, 1)) == [b"new"]


def test_a_seek_by_time_goes_by_the_event_time(client, name, is_klamm):
    consumer, now_ms = subscribe(client, name, kind="exclusive"), int(time.time() * 1000)
    send(client, name, [b"of yesterday"], event_timestamp=now_ms - 86_400_000)
    send(client, name, [b"of today"])
    receive(consumer, 2, acknowledge=False)
    consumer.seek(now_ms - 60_000)
    assert values(receive(consumer, 1)) == [b"of today" if is_klamm else b"of yesterday"]


def test_a_reader_starts_anywhere_knows_the_end_and_leaves_nothing(client, admin, name):
    empty = client.create_reader(name, pulsar.MessageId.earliest)
    assert not empty.has_message_available()
    subscribe(client, name, "keeper").close()
    ids = send(client, name, numbers(5))

    assert values(read(empty)) == numbers(5)
    readers = [
        client.create_reader(name, ids[2]),
        client.create_reader(name, ids[2], start_message_id_inclusive=True),
        client.create_reader(name, pulsar.MessageId.latest),
    ]
    assert [values(read(it)) for it in readers] == [numbers(2, 3), numbers(3, 2), []]
    readers[2].seek(ids[0])
    assert values(read(readers[2])) == numbers(4, 1)
    readers[0].seek(0)
    assert values(read(readers[0])) == numbers(5)
    for reader in [empty, *readers]:
        reader.close()
    assert admin("GET", f"persistent/public/default/{name}/subscriptions") == ["keeper"]


def test_a_pattern_finds_its_topics(client, admin, name):
    """This client looks for new ones only once a minute, so that is left to Java's."""
    admin("PUT", f"persistent/public/default/{name}-wide/partitions", 2)
    for topic in (f"{name}-plain", f"not-{name}"):
        admin("PUT", f"persistent/public/default/{topic}")
    pattern = re.compile(f"persistent://public/default/{name}-.*")
    consumer = subscribe(client, pattern)

    for topic in (f"not-{name}", f"{name}-wide", f"{name}-plain"):
        send(client, topic, [topic.removeprefix(name).encode()])
    assert sorted(values(receive(consumer, 2))) == [b"-plain", b"-wide"]
    assert poll(consumer) is None


def test_unsubscribing_needs_the_last_consumer_and_forgets_the_place(client, admin, name):
    first, second = subscribe(client, name), subscribe(client, name)
    send(client, name, [b"old"])
    with pytest.raises(pulsar.PulsarException):
        first.unsubscribe()
    second.close()
    first.unsubscribe()

    assert admin("GET", f"persistent/public/default/{name}/subscriptions") == []
    again = subscribe(client, name, initial_position=pulsar.InitialPosition.Latest)
    send(client, name, [b"new"])
    assert values(receive(again, 1)) == [b"new"]
