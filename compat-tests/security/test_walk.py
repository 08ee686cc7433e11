"""Walks the table of APIs. Before login, without the right and from another namespace, each version
of each is refused, changes nothing and reveals nothing. harness/attempts.py has the requests."""

import itertools
import re
import uuid

import pytest

from harness import access, belongings, calls, cast
from harness.admin import Admin
from harness.attempts import ATTEMPTS, produce_plainly
from harness.belongings import SECRET, SECRET_NUMBER, Belongings
from harness.cluster import Cluster
from harness.codec import OWN_APIS
from harness.peers import REPOSITORY
from harness.security import Security, login
from harness.waiting import wait_for
from harness.wire import api_name, kafka_versions

ILLEGAL_SASL_STATE, NO_SUCH_SESSION = 34, 70
DEFAULT, ORDERS = "public/default", "acme/orders"
LOGGING_IN = {"SaslHandshake", "SaslAuthenticate"}
# These have no field for the refusal, and come back empty.
MUTE = {("DescribeLogDirs", 0), ("DescribeLogDirs", 1), ("DescribeLogDirs", 2)}
MUTE |= {("ElectLeaders-of-all", 0)}
CODES = {"error_code", "partition_error_code"}
# The broker picks these anew for each reply.
PICKED = {"session_id", "producer_id", "member_id", "leader", "transaction_start_time_ms"}
PICKED |= {"throttle_time_ms", "usable_bytes", "last_fetch_timestamp", "last_caught_up_timestamp"}

every_attempt = pytest.mark.parametrize(
    "attempt",
    [pytest.param(it, marks=[pytest.mark.klamm_only] * (it.api in OWN_APIS)) for it in ATTEMPTS],
    ids=str,
)
_names = (f"owned{number:03}" for number in itertools.count())


class Home:
    """A namespace, with belongings that requests name and others that none does."""

    def __init__(self, broker, namespace):
        self.broker, self.namespace = broker, namespace
        if namespace == DEFAULT:
            self.owner = broker.connect()
            self.logins = {user: login(user) for user in cast.USERS}
        else:
            Admin(broker).create_namespace(namespace)
            self.owner = broker.connect(login=login(f"{namespace}/admin"))
            # Its own users. Their namesakes in the cluster have rights that must not carry over.
            self.logins = {it: login(f"{namespace}/{it}", "SCRAM-SHA-256") for it in cast.USERS}
            for it in self.logins.values():
                access.create_user(self.owner, it)
        cast.grant_rights(self.owner)
        Belongings(SECRET).make(self.owner)
        self.target = Belongings(next(_names), namespace=namespace).make(self.owner)
        self.offered = self.owner.advertised() | dict.fromkeys(OWN_APIS, range(1))

    def connect(self, user):
        return self.broker.connect(login=self.logins[user])

    def versions(self, attempt):
        offered = self.offered[attempt.api]
        if self.broker.kind == "kafka":
            offered = [version for version in offered if version in kafka_versions(attempt.api)]
        return attempt.versions(offered)

    def state(self):
        return self.target.state(self.owner)


@pytest.fixture(scope="module")
def broker(broker_kind, tmp_path_factory):
    settings = belongings.SETTINGS | {"connection.failed.authentication.delay.ms": 0}
    folder, security = tmp_path_factory.mktemp("walk"), Security(users=[*cast.USERS, "intruder"])
    with Cluster(broker_kind, folder, settings, size=1, brokers=1, security=security) as cluster:
        # A broker that has always been alone refuses what only brokers send, whoever sends it.
        cluster[2].stop()
        wait_for("the second broker to leave", lambda: cluster.listed_brokers(1) == {1})
        yield cluster[1]


@pytest.fixture(scope="module")
def homes(broker):
    made = {}

    def home(namespace):
        if namespace not in made:
            made[namespace] = Home(broker, namespace)
        return made[namespace]

    # The cluster's users get their rights here.
    home(DEFAULT)
    yield home
    for it in made.values():
        it.owner.close()


@pytest.fixture(params=[DEFAULT, pytest.param(ORDERS, marks=pytest.mark.klamm_only)])
def home(request, homes):
    return homes(request.param)


def reply_to(attempt, wire, version, target):
    """None if the broker hangs up."""
    try:
        return attempt.send(wire, version, target)
    except (ConnectionResetError, BrokenPipeError):
        return None


def error_codes(reply):
    """All in a reply, at any depth, but for 0."""
    if isinstance(reply, list):
        return {code for item in reply for code in error_codes(item)}
    if not isinstance(reply, dict):
        return set()
    own = {value for key, value in reply.items() if key in CODES and value}
    return own | error_codes(list(reply.values()))


def holds_secret(reply):
    # A member's id starts with its client id, and is echoed to whoever has sent it.
    text = re.sub(rf"{SECRET}-[0-9a-f-]{{36}}", "", repr(reply))
    return SECRET in text or str(SECRET_NUMBER) in text


def assert_alike(attempt, wire, version, targets):
    """Returns the reply about the first."""
    real, control = (reply_to(attempt, wire, version, it) for it in targets)
    assert blurred(real, targets) == blurred(control, targets), version
    assert not holds_secret(real), version
    return real


def blurred(value, targets, field=""):
    """A reply, without what it merely echoes of the `targets`."""
    if isinstance(value, dict):
        return {
            key: blurred(item, targets, key) for key, item in value.items() if key not in PICKED
        }
    if isinstance(value, list):
        return sorted((blurred(item, targets) for item in value), key=repr)
    if isinstance(value, uuid.UUID):
        return bool(value.int)
    if not isinstance(value, str):
        return value
    text = re.sub("|".join(it.name for it in targets), "NAME", value)
    members = "|".join(it.member_id for it in targets)
    # A message may name a member, a topic's id or a producer, and Kafka's dump its own objects.
    echoes = rf"{members}|[\w-]{{22,}}|\d+|Request\(.*"
    return re.sub(echoes, "_", text) if field == "error_message" else text


@pytest.mark.klamm_only
def test_no_api_and_no_version_is_left_out(homes):
    sources = "".join(it.read_text() for it in (REPOSITORY / "crates/protocol/src").glob("*.rs"))
    own_keys = re.findall(r"version_0!\((0x\w+),", sources)
    assert {api_name(int(key, 16)) for key in own_keys} == OWN_APIS.keys()

    home = homes(DEFAULT)
    served = {(api, v) for api, all in home.offered.items() for v in all if api not in LOGGING_IN}
    assert {(it.api, version) for it in ATTEMPTS for version in home.versions(it)} == served


@every_attempt
def test_before_login(homes, attempt):
    home = homes(DEFAULT)
    before = home.state()
    for version, has_begun in itertools.product(home.versions(attempt), (False, True)):
        with home.broker.connect(login=None) as wire:
            if has_begun:
                assert wire.call("SaslHandshake", 1, mechanism="PLAIN").error_code == 0
            reply = reply_to(attempt, wire, version, home.target)
            if attempt.api == "ApiVersions" and not has_begun:
                assert reply.error_code == 0
            elif reply is not None:
                assert error_codes(reply) <= {ILLEGAL_SASL_STATE}, version
                assert not holds_secret(reply) and wire.is_closed_by_broker(), version
    assert home.state() == before


@every_attempt
def test_without_the_right(home, attempt):
    before = home.state()
    for need in attempt.needs:
        is_filtered = attempt.filters and need == attempt.needs[-1]
        with home.connect(cast.lacking(need)) as wire:
            for version in home.versions(attempt):
                reply = reply_to(attempt, wire, version, home.target)
                assert_refused(attempt, version, reply, None if is_filtered else need)
                assert not (is_filtered and home.target.topic in repr(reply)), version
    assert home.state() == before


def assert_refused(attempt, version, reply, need):
    if attempt.hangs_up:
        assert reply is None
        return
    is_mute = need is None or (str(attempt), version) in MUTE
    assert reply is not None, (need, version)
    assert error_codes(reply) == (set() if is_mute else {attempt.code or cast.refusal(need)}), (
        need,
        version,
    )
    assert not holds_secret(reply), (need, version)


@every_attempt
def test_without_any_right_what_exists_looks_like_what_does_not(home, attempt):
    # As in Kafka, an id that is known tells that its topic exists. Ids cannot be guessed.
    absent = Belongings("absent", home.target.topic_id, namespace=home.namespace)
    before = home.state()
    with home.connect(cast.NOBODY) as wire:
        for version in home.versions(attempt):
            assert_alike(attempt, wire, version, [home.target, absent])
    assert home.state() == before


@every_attempt
def test_the_rights_suffice(home, attempt):
    """This shows that the requests would do harm, and that the other tests would notice."""
    for rights in cast.sufficient_rights(attempt):
        target = Belongings(next(_names)).make(home.owner) if attempt.changes else home.target
        before = target.state(home.owner)
        version = home.versions(attempt)[-1]
        with home.connect(cast.holding(rights)) as wire:
            reply = reply_to(attempt, wire, version, target)
        if attempt.is_physical and home.namespace != DEFAULT:
            assert_refused(attempt, version, reply, attempt.needs[0])
            continue
        assert reply is not None, rights
        assert not error_codes(reply) & set(cast.REFUSALS.values()), rights
        assert holds_secret(reply) or not attempt.filters, rights
        if attempt.changes:
            target.wait_until_changed(home.owner, before)


@pytest.fixture(scope="module")
def intruders(broker):
    """Each may do anything in a namespace that holds no secret."""
    logins = {}
    Admin(broker).create_namespace(f"acme/{SECRET}")
    for namespace in ("acme/billing", "rival/orders"):
        Admin(broker).create_namespace(namespace)
        logins[namespace] = login(f"{namespace}/intruder", "SCRAM-SHA-256")
        with broker.connect(login=login(f"{namespace}/admin")) as wire:
            access.create_user(wire, logins[namespace])
            access.grant(wire, cast.all_rights("intruder"))
            calls.wait_for_coordinator(wire, "any")
            calls.wait_for_transaction_coordinator(wire, "any")
    return logins


@pytest.mark.klamm_only
@every_attempt
@pytest.mark.parametrize(
    ("source", "victim"),
    [("acme/billing", ORDERS), ("rival/orders", ORDERS), ("rival/orders", DEFAULT)],
)
def test_from_another_namespace(homes, intruders, attempt, source, victim):
    """What a request makes in the intruder's own namespace stays, so later ones meet namesakes."""
    home = homes(victim)
    absent = Belongings(home.target.name.replace("owned", "ghost"))
    before = home.state()
    with home.broker.connect(login=intruders[source]) as wire:
        for version in home.versions(attempt):
            real = assert_alike(attempt, wire, version, [home.target, absent])
            if attempt.is_physical:
                assert_refused(attempt, version, real, attempt.needs[0])
    assert home.state() == before


@pytest.mark.klamm_only
@every_attempt
def test_a_super_user_too_reaches_only_the_namespace_that_it_is_in(homes, intruders, attempt):
    home = homes(ORDERS)
    before = home.state()
    with home.broker.connect(login=login("rival/orders/admin")) as wire:
        for version in home.versions(attempt):
            reply = reply_to(attempt, wire, version, home.target)
            assert holds_secret(reply) == (str(attempt) == "EnterNamespace-listing"), version
    # The broker's own settings are a super user's to change from anywhere.
    assert home.state() | {"broker configs": None} == before | {"broker configs": None}


# What one request cannot show


def open_session(wire, topic):
    """Its id. The session stands at the topic's start, so it has records for whoever resumes it."""
    partitions = [{"partition": 0, "fetch_offset": 0, "partition_max_bytes": 9_999}]
    topics = [{"topic": topic, "partitions": partitions}]
    reply = wire.call("Fetch", 12, session_epoch=0, max_bytes=9_999, topics=topics)
    assert reply.session_id and holds_secret(reply)
    return reply.session_id


def resume_session(wire, session):
    return wire.call("Fetch", 12, session_id=session, session_epoch=1, max_bytes=9_999)


@pytest.mark.klamm_only
def test_a_fetch_session_is_its_owners_alone(homes, intruders):
    home = homes(ORDERS)
    session = open_session(home.owner, home.target.topic)
    for who in (intruders["rival/orders"], login("rival/orders/admin"), home.logins[cast.NOBODY]):
        with home.broker.connect(login=who) as wire:
            reply = resume_session(wire, session)
            assert (reply.error_code, reply.responses) == (NO_SUCH_SESSION, [])
            wire.call("Fetch", 12, session_id=session, session_epoch=-1)
    assert holds_secret(resume_session(home.owner, session))


def test_a_fetch_session_does_not_outlast_the_right(home):
    target, reader = Belongings(next(_names)).make(home.owner), cast.holding(["Read Topic"])
    with home.connect(reader) as wire:
        session = open_session(wire, target.topic)
        denial = access.acl(reader, "Read", "Topic", target.topic, permission=access.DENY)
        access.grant(home.owner, [denial])
        reply = resume_session(wire, session)
    assert error_codes(reply) == {cast.refusal("Read Topic")} and not holds_secret(reply)


def test_a_write_that_asks_for_no_reply_is_refused_by_hanging_up(home):
    before = home.state()
    with home.connect(cast.lacking("Write Topic")) as wire:
        wire.send("Produce", 9, **produce_plainly(home.target, 9) | {"acks": 0})
        assert wire.is_closed_by_broker()
    assert home.state() == before


def test_a_pattern_matches_only_topics_that_its_sender_may_see(home, name):
    member = cast.holding(["Read Group", "Describe Topic"])
    seen, hidden = (f"{name}-{it}" for it in ("seen", "hidden"))
    for topic in (seen, hidden):
        calls.create_topic(home.owner, topic)
    denial = access.acl(member, "Describe", "Topic", hidden, permission=access.DENY)
    access.grant(home.owner, [denial])
    calls.wait_for_coordinator(home.owner, name)
    beat = {"group_id": name, "member_id": "member", "member_epoch": 0, "topic_partitions": []}
    beat |= {"subscribed_topic_regex": f"{name}-.*", "rebalance_timeout_ms": 30_000}

    def assigned():
        reply = calls.succeeded(wire.call("ConsumerGroupHeartbeat", 1, **beat))
        beat["member_epoch"] = reply.member_epoch
        return [it.topic_id for it in reply.assignment.topic_partitions] if reply.assignment else []

    with home.connect(member) as wire:
        found = wait_for("an assignment", assigned)
    assert found == [calls.describe_topic(home.owner, seen).topic_id]
