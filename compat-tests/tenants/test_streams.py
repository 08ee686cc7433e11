"""Two tenants run the same Streams application, under the same names, on one cluster."""

import json
import uuid
from collections import Counter, defaultdict

import pytest

from harness.commands import Klamm
from harness.java_programs import java_program
from harness.logins import Login
from harness.processes import Background, run
from harness.security import Security, login
from harness.waiting import wait_for

pytestmark = pytest.mark.klamm_only

SECURITY = Security(users=["acme-admin", "rival-admin"])
APPLICATION = "order-counts"
# Streams puts this in its transactional ids.
PROCESS_ID = str(uuid.UUID(int=7))
CUSTOMERS = 11
BALLAST = ("x" * 10_000 + "\n") * 40


class Tenant:
    """It sets itself up, as its own administrator. The regions of its customers bear its name."""

    def __init__(self, cluster, name, folder):
        self.cluster, self.name, self.folder = cluster, name, folder / name
        self.namespace, self.expected = f"{name}/shop", Counter()
        self.login = Login(f"{self.namespace}/app", f"{name}'s password", "SCRAM-SHA-512")
        Klamm(cluster[1])("tenant", "create", name, "--admin", f"{name}-admin")
        admin = Klamm(cluster[1], login(f"{name}-admin"))
        admin("namespace", "create", self.namespace)
        admin("user", "create", self.login.user, stdin=self.login.password)
        everything = ["--topic", "*", "--group", "*", "--transactional-id", "*", "--cluster"]
        admin("acl", "add", self.login.user, "--operation", "all", *everything)

        self.klamm = Klamm(cluster[2], self.login)
        for topic in ("orders", "customers", "counts"):
            self.klamm("topic", "create", topic, "--partitions", 2)
        customers = [f"customer-{n}:{self.region(n)}" for n in range(CUSTOMERS)]
        self.klamm("produce", "customers", "-k", ":", stdin="\n".join(customers))

    def region(self, customer):
        return f"{self.name}-{customer % 3}"

    def start_application(self):
        (state := self.folder / "state" / APPLICATION).mkdir(parents=True)
        (state / "kafka-streams-process-metadata").write_text(json.dumps({"processId": PROCESS_ID}))
        settings = self.folder / "streams.properties"
        settings.write_text(SECURITY.client_properties(self.login) + "session.timeout.ms=45000")
        arguments = [self.cluster.address, state.parent, settings]
        return Background(java_program("streams", "OrderCounts", *arguments, scratch=self.folder))

    def order(self, count):
        customers = [number % CUSTOMERS for number in range(count)]
        self.klamm("produce", "orders", stdin="\n".join(f"customer-{n}" for n in customers))
        self.expected.update(map(self.region, customers))

    def assert_counted_once(self, application):
        def read():
            options = ["--from-beginning", "--until-end", "--read-committed", "-k", " "]
            return self.klamm("consume", "counts", *options).splitlines()

        application.wait_for(f"{self.name}'s counts", lambda: len(read()) >= self.expected.total())
        updates, totals = defaultdict(list), Counter()
        for window, count in map(str.split, read()):
            updates[window].append(int(count))
            totals[window.partition("@")[0]] += 1
        assert totals == self.expected
        assert all(counts == list(range(1, len(counts) + 1)) for counts in updates.values())

    def view(self):
        """The names that it sees, and what tells their bearers apart."""
        topics = [it["topic"] for it in self.klamm.json("topic", "list", "--internal")]
        groups = [it["group"] for it in self.klamm.json("group", "list")]
        (member,) = self.klamm.json("group", "describe", APPLICATION)["members"]
        transactions = []
        for node in self.cluster:
            with node.connect(login=self.login) as wire:
                transactions += wire.call("ListTransactions", 0).transaction_states
        assert {it["namespace"] for it in self.klamm.json("clients")} == {self.namespace}
        names = (topics, groups, [it.transactional_id for it in transactions])
        ids = {self.klamm.json("topic", "describe", topic)["id"] for topic in topics}
        return names, ids | {member["member_id"]} | {it.producer_id for it in transactions}

    def refusal(self, topic, lines, *options):
        """Empty if the lines are written."""
        return run(self.klamm.command("produce", topic, *options), lines, status=None).stderr

    def has_room(self):
        """Each broker leads one partition of the probe."""
        return not any(self.refusal("probe", "x", "-p", index) for index in range(3))


@pytest.mark.long
def test_neither_sees_the_other_and_ones_full_quota_stops_only_its_own_writes(
    start_cluster, tmp_path
):
    cluster = start_cluster({"min.insync.replicas": 2}, security=SECURITY)
    acme, rival = (Tenant(cluster, name, tmp_path) for name in ("acme", "rival"))
    limits = ["-c", "klamm.quota.bytes=3000000", "-c", "klamm.quota.action=refuse"]
    Klamm(cluster[3])("tenant", "alter", "acme", *limits)

    with acme.start_application() as acmes, rival.start_application() as rivals:
        acme.order(300)
        rival.order(170)
        acme.assert_counted_once(acmes)
        rival.assert_counted_once(rivals)

        (names, ids), (same_names, other_ids) = acme.view(), rival.view()
        assert names == same_names and ids.isdisjoint(other_ids)
        assert names[1:] == ([APPLICATION], [f"{APPLICATION}-{PROCESS_ID}-1"])
        assert Klamm(cluster[1]).json("topic", "list") == []

        acme.klamm("topic", "create", "ballast")
        assert "POLICY_VIOLATION" in wait_for("a refusal", lambda: acme.refusal("ballast", BALLAST))
        rival.klamm("produce", "ballast", stdin=BALLAST * 5)
        rival.order(200)
        rival.assert_counted_once(rivals)
        assert "POLICY_VIOLATION" in acme.refusal("ballast", BALLAST)
        acme.assert_counted_once(acmes)

        acme.klamm("topic", "delete", "ballast")
        acme.klamm("topic", "create", "probe", "--partitions", 3)
        wait_for("room on every broker", acme.has_room)
        acme.order(50)
        acme.assert_counted_once(acmes)
        acmes.finish()
        rivals.finish()
