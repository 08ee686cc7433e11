"""Traffic between nodes is encrypted and authenticated, and a client cannot pose as a node."""

import struct

import pytest

from cluster import steps
from harness import calls
from harness.access import acl, grant
from harness.certificates import Authority
from harness.cluster import Cluster
from harness.logins import LOGIN_MODULES, Login
from harness.security import NODE, Security, login
from harness.waiting import wait_for
from harness.wire import Connection

pytestmark = pytest.mark.klamm_only
PEER_API = 0x4B4D
TOPIC_AUTHORIZATION_FAILED = 29


def scram(who):
    """Nodes log in as a stored user, and renew their sessions often."""
    jaas = f'{LOGIN_MODULES["SCRAM-SHA-512"]} required username="node" password="{who.password}";'
    return {
        "sasl.mechanism.inter.broker.protocol": "SCRAM-SHA-512",
        "sasl.mechanism.controller.protocol": "SCRAM-SHA-512",
        "listener.name.client.scram-sha-512.sasl.jaas.config": jaas,
        "listener.name.controller.scram-sha-512.sasl.jaas.config": jaas,
        "listener.name.client.scram-sha-512.connections.max.reauth.ms": 2000,
        "listener.name.controller.scram-sha-512.connections.max.reauth.ms": 2000,
        "klamm.initial.users": f"node:{NODE.password}",
    }


@pytest.fixture(scope="module")
def cluster(authority, tmp_path_factory):
    """No node is a super user, and alice has every right that the lack of ACLs can give."""
    security = Security(["alice"], "SASL_SSL", "SASL_SSL", tls=authority.context())
    settings = steps.BRISK | authority.settings(authority.issue("node")) | scram(NODE)
    settings |= {"super.users": "User:admin", "allow.everyone.if.no.acl.found": "true"}
    with Cluster("klamm", tmp_path_factory.mktemp("nodes"), settings, security=security) as running:
        yield running


def survives_its_leader(cluster, topic):
    first = cluster.quorum_leader()
    replicas = [first.id, *(node.id for node in cluster.brokers if node is not first)]
    cluster.create_topic(topic, [replicas[:3]])
    large = bytes(range(256)) * 2000
    steps.write(cluster, topic, b"before", large)
    first.kill()
    steps.write(cluster, topic, b"after")
    cluster.start()
    cluster.wait_until_in_sync()
    assert steps.on_disk(cluster, first.id, topic) == [b"before", large, b"after"]


def test_a_cluster_with_scram_over_tls_renews_its_sessions_and_fails_over(cluster):
    cluster.create_topic("copied")
    leader = cluster.leader("copied")
    wait_for("a renewal", lambda: leader.metrics().get('klamm_logins_total{outcome="renewed"}'))
    steps.write(cluster, "copied", b"one")
    survives_its_leader(cluster, "orders")


def test_a_client_cannot_send_what_only_nodes_may(cluster):
    request = struct.pack(">hhihi", PEER_API, 0, 7, -1, 0)
    for who, is_answered in ((login("alice"), False), (NODE, True)):
        with cluster.connect(login=who) as wire:
            wire.socket.sendall(struct.pack(">i", len(request)) + request)
            assert wire.is_closed_by_broker() != is_answered


def test_a_client_that_names_a_replica_gains_no_right(cluster):
    cluster.create_topic("private")
    steps.write(cluster, "private", b"secret")
    leader = cluster.leader("private")
    with leader.connect() as admin:
        grant(admin, [acl("bob", "Read", "Topic", "private")])
        topic_id = calls.describe_topic(admin, "private").topic_id
    topics = [{"topic_id": topic_id, "partitions": [{"partition_max_bytes": 1000}]}]
    with leader.connect(login=login("alice")) as alice:
        state = {"replica_id": leader.id % 3 + 1, "replica_epoch": 1}
        reply = alice.call("Fetch", 15, replica_state=state, topics=topics)
    (result,) = reply.responses[0].partitions
    assert result.error_code == TOPIC_AUTHORIZATION_FAILED and not result.records


def is_kept_out(cluster, change, cause):
    """Starts one more broker, with other settings than the rest."""
    node = cluster.add()
    del cluster.nodes[node.id]
    node.settings |= change
    node.log.unlink(missing_ok=True)
    node.launch()
    try:
        wait_for(f"{node.log} to say {cause!r}", lambda: cause in node.log_tail())
    finally:
        node.kill()
    return node.id not in cluster.listed_brokers()


def test_the_quorum_keeps_out_whoever_is_no_node(cluster, tmp_path):
    as_alice = {
        "sasl.mechanism.controller.protocol": "PLAIN",
        "listener.name.controller.plain.sasl.jaas.config": login("alice").jaas,
    }
    assert is_kept_out(cluster, as_alice, "this user is not a node")
    assert is_kept_out(cluster, scram(Login("node", "mistyped")), "invalid credentials")
    doubting = {"ssl.truststore.location": Authority(tmp_path, "other").certificate}
    assert is_kept_out(cluster, doubting, "nobody in the trust store has signed")
    plain = Connection(cluster[1].host, cluster[1].controller_port)
    with plain, pytest.raises(ConnectionError):
        plain.advertised()


def test_a_cluster_whose_nodes_show_certificates_and_tokens(start_cluster, authority, issuer):
    issuer.grants["node", "client-secret"] = issuer.token("node")
    settings = {
        **steps.BRISK,
        **authority.settings(authority.issue("member", "/CN=member")),
        **issuer.settings("CLIENT"),
        "ssl.client.auth": "required",
        "sasl.mechanism.inter.broker.protocol": "OAUTHBEARER",
        "sasl.oauthbearer.token.endpoint.url": issuer.url,
        "sasl.oauthbearer.client.credentials.client.id": "node",
        "sasl.oauthbearer.client.credentials.client.secret": "client-secret",
    }
    security = Security(controller_protocol="SSL", authorizer=False)
    cluster = start_cluster(settings, security=security, size=1, brokers=1)
    cluster.create_topic("orders", [[2, 1]])
    steps.write(cluster, "orders", b"copied")
    assert steps.on_disk(cluster, 1, "orders") == [b"copied"]

    client = {"ssl.keystore.location": authority.issue("client").pem}
    assert is_kept_out(cluster, client, "this user is not a node")
