"""What encryption costs beside Kafka, and what ACLs and namespaces add to a request."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness import calls, peers
from harness.access import acl, grant
from harness.admin import Admin
from harness.batches import build_batch
from harness.broker import Broker, Kind
from harness.certificates import Authority
from harness.logins import Login
from harness.processes import run
from harness.security import ADMIN, Security, login

from .probes import Figures, Load
from .works import NO_SYNCS, WORKS, Rig

ACLS = NAMESPACES = 1000
REQUESTS = 5000


def tls(
    kind: Kind, folder: Path, load: Load, jvm_options: Sequence[str]
) -> Iterator[tuple[str, Figures]]:
    """Only the server has a certificate. Kafka's quorum, which carries no record, stays plain."""
    authority = Authority(folder / "certificates")
    security = Security(
        protocol="SSL", controller_protocol="PLAINTEXT", authorizer=False, tls=authority.context()
    )
    settings = NO_SYNCS | authority.settings(authority.issue("broker"))
    trusting = ["security.protocol=SSL", *(f"{k}={v}" for k, v in authority.settings().items())]
    with Broker(kind, folder, settings, jvm_options=jvm_options, security=security) as broker:
        rig = Rig(broker, load, trusting)
        rig.warm_up()
        for work in ("produce", "large", "consume"):
            yield f"tls-{work}", WORKS[work](rig)


def instructions_of_a_produce(broker: Broker, who: Login) -> float:
    """Outside the kernel, in all threads, for a request with one record."""
    counts = broker.folder / "counts"
    options = ["--tool=callgrind", "--instr-atstart=no", f"--callgrind-out-file={counts}"]
    broker.wrapper = [peers.program("valgrind"), *options]
    batch = build_batch([bytes(1024)])
    broker.restart()
    with broker.connect(login=who) as wire:
        for counting, requests in (("on", 100), ("off", REQUESTS)):
            for _ in range(requests):
                calls.succeeded(calls.produce_raw(wire, "paid", batch))
            run([peers.program("callgrind_control"), f"--instr={counting}", broker.pid])
    broker.stop()
    found = re.search(r"^totals: (\d+)", counts.read_text(), re.MULTILINE)
    assert found and int(found[1])
    return int(found[1]) / REQUESTS


def rights(folder: Path) -> Figures:
    """A broker with no login and no authorizer, against a user whom only a prefix admits."""
    with Broker("klamm", folder / "open", NO_SYNCS) as broker:
        with broker.connect() as wire:
            calls.create_topic(wire, "paid")
        unchecked = instructions_of_a_produce(broker, ADMIN)

    with Broker("klamm", folder / "crowded", NO_SYNCS, security=Security(["app"])) as broker:
        namespaces = [f"tenant{number % 100}/space{number}" for number in range(NAMESPACES)]
        for namespace in namespaces:
            Admin(broker).create_namespace(namespace)
            with broker.connect(login=login(f"{namespace}/admin")) as wire:
                calls.create_topic(wire, "paid")
        # Half are other users' on the same topic, and half the same user's on other topics.
        others = [acl(f"user{n}", "Write", "Topic", "paid") for n in range(ACLS // 2)]
        own = [acl("app", "Write", "Topic", f"pa{n}", pattern="prefixed") for n in range(ACLS // 2)]
        with broker.connect(login=login(f"{namespaces[-1]}/admin")) as wire:
            grant(wire, [*others, *own[1:], acl("app", "Write", "Topic", "pa", pattern="prefixed")])
        checked = instructions_of_a_produce(broker, login(f"{namespaces[-1]}/app"))
    return {"unchecked": unchecked, "checked": checked, "added": 100 * (checked / unchecked - 1)}
