"""Pulsar's Java client and its admin client. Where Pulsar differs, a test says how."""

import pytest

pytestmark = [pytest.mark.klamm_only, pytest.mark.also_on_pulsar]


@pytest.fixture
def play(java, broker, name):
    return lambda scene, *arguments: java(scene, broker.pulsar_url, name, *arguments)


def test_every_codec_carries_keys_properties_times_and_nulls(play):
    expected = ["k", {"a": "b"}, 7, 300, "[-1, 0]", None, 0]
    assert play("codecs") == dict.fromkeys(["NONE", "LZ4", "ZLIB", "ZSTD", "SNAPPY"], expected)


@pytest.mark.parametrize("kind", ["Exclusive", "Failover", "Shared", "Key_Shared"])
def test_two_consumers_of_each_type(play, kind):
    seen = play("twoConsumers", kind)

    first, second = seen["first"], seen["second"]
    assert sorted(first + second) == list(range(60))
    assert (first, second) == (sorted(first), sorted(second))
    assert bool(second) == kind.endswith("Shared")
    assert seen["left"] == first[0]
    assert seen.get("refusal") == ("ConsumerBusyException" if kind == "Exclusive" else None)
    assert seen["active"] == (["a", "b"] if kind == "Failover" else [])
    if kind == "Key_Shared":
        assert not {n % 20 for n in first} & {n % 20 for n in second}


def test_retries_and_dead_letters_go_to_the_clients_own_topics(play):
    retries = "persistent://public/default/T-s-RETRY"
    assert play("deadLetters") == {"counts": [0, 1, 2], "retried": retries, "dead": "poison"}


def test_batches_by_key_lose_nothing_to_deduplication(java, broker, admin, name):
    admin("PUT", f"namespaces/public/{name}", {"deduplicationEnabled": True})
    seen = java("batchesByKey", broker.pulsar_url, f"persistent://public/{name}/t")
    assert sorted(seen["numbers"]) == list(range(5))


def test_asking_for_all_again_keeps_the_order(play):
    assert play("rewinding") == {f"round {n}": True for n in range(5)}


def test_consumers_and_readers_find_a_message_inside_a_batch(play, is_klamm):
    seen = play("seeking")
    # Pulsar has been seen to put a reader that seeks past the end at the beginning.
    assert seen.pop("future") == [] or not is_klamm
    assert seen == {
        "by a producer's id": 0 if is_klamm else 70,
        "a reader by a producer's id": 70,
        "by time": 0,
        "by a consumer's id": 71,
        "after a consumer's id": 72,
        "after a producer's id": 70 if is_klamm else 71,
        "last": [99],
        "recent": 100,
    }


def test_a_pattern_finds_a_new_topic(play):
    assert play("patterns") == {"first": "old", "second": "new"}


def test_a_table_view_follows_updates_and_deletions(play):
    assert play("table") == {"a": "3"}


def test_what_is_not_served_is_refused_by_name(play, is_klamm):
    refusals = {
        "exclusive producer": "Klamm does not serve a producer's exclusive access",
        "priority": "Klamm does not serve priority levels",
        "sticky": "Klamm does not serve sticky hash ranges",
        "replicated": "Klamm does not serve replicated subscriptions",
        "properties": "Klamm does not serve a subscription's properties",
        "local only": "Klamm does not serve choosing the clusters",
        "avro": "Klamm does not store Pulsar's schemas, which Avro needs",
        "colon in a name": "not ':'",
        "both domains": "That topic is persistent://",
        "two mebibytes": "max.message.bytes",
    }
    seen = play("extras")
    assert set(seen) == {*refusals, "json", "afterwards"}
    for label, outcome in seen.items():
        assert (refusals.get(label, "done") if is_klamm else "done") in outcome, label
    if is_klamm:
        assert "Klamm does not serve Pulsar's transactions" in play("transactions")["client"]


def test_the_admin_client_manages_topics_their_policies_and_subscriptions(play, broker):
    assert play("administration", f"http://{broker.host}:{broker.http_port}") == {
        "deduplication": True,
        "clusters": 1,
        "twice": 409,
        "partitions": [0, 1],
        "topics": ["plain", "wide-partition-0", "wide-partition-1"],
        "partitioned": ["fleeting", "wide"],
        "no retention": None,
        "policies": [7, 600, False],
        "inherited": [None, True],
        "subscribed twice": 409,
        "subscriptions": ["a b+c"],
        "is last": True,
        "wide backlog": [5, 2],
        "fleeting": 2,
        "backlogs": [5, 2, 1, 0],
        "consumer": ["Failover", "c", 1],
        "after a reset": [0, 1, 2, 3, 4],
        "busy subscription": 412,
        "busy topic": 412,
        "no subscription": 404,
        "left": [[], ["a b+c"]],
        "no topic": 404,
    }
