"""`klamm clients` and the metrics show who is connected, and which versions they use."""

from contextlib import ExitStack

import pytest

from harness.clients import GENERATIONS, JAVA
from harness.commands import Klamm
from harness.groups import GroupScene
from harness.peers import program
from harness.processes import run
from harness.waiting import wait_for

pytestmark = pytest.mark.klamm_only


def used(client):
    return {api["name"]: api["version"] for api in client["apis"]}


def test_a_straggler_stands_out_from_a_modern_client(start_broker):
    broker = start_broker()
    klamm, scene = Klamm(broker), GroupScene(broker, "orders")
    straggler = next(client for client in GENERATIONS if client.name == "java-0.10.0")

    def listed(*options):
        return [c for c in klamm.json("clients", *options) if c["client_id"].startswith("consumer")]

    with straggler.consume(broker, "orders", "orders"), ExitStack() as later:
        # Only a member that finds no committed offsets sends ListOffsets.
        scene.wait_until_shared_by(1)
        scene.pass_wave()
        later.enter_context(JAVA.consume(broker, "orders", "orders"))
        scene.wait_until_shared_by(2)
        scene.pass_wave()

        old, new = sorted(listed(), key=lambda client: client["speaks"])
        assert (old["software_name"], old["speaks"], used(old)["Fetch"]) == (None, "0.10.0", 2)
        assert (new["software_name"], new["software_version"]) == ("apache-kafka-java", "4.4.0")
        assert (new["host"], new["listener"], new["brokers"]) == ("127.0.0.1", "PLAINTEXT", [1])

        (cut_off,) = [c for c in listed("--release", "4.0") if not c["software_name"]]
        assert used(cut_off) == {"Fetch": 2, "ListOffsets": 0}
        assert "Fetch:2,ListOffsets:0" in klamm("clients", "--release", "4.0")

        page = broker.http("/metrics")
        run([program("promtool"), "check", "metrics"], page)
        unnamed = 'listener="PLAINTEXT",software_name="",software_version=""'
        assert f'klamm_client_api_connections{{{unnamed},api="Fetch",version="2"}} 1\n' in page
        assert 'software_name="apache-kafka-java",software_version="4.4.0"}' in page
        assert 'klamm_requests_total{api="Fetch",version="2"}' in page

    wait_for("the connections to go", lambda: klamm.json("clients") == [])
    assert "apache-kafka-java" not in broker.http("/metrics")


def test_a_clients_name_stays_text_and_is_cut_to_size(start_broker):
    broker = start_broker({"klamm.protocol.release": "0.10.0"})
    with broker.connect() as wire:
        wire.client_id = "\x1b[2J\nü" + "é" * 9_000
        wire.call("Metadata", 0)

        assert wire.client_id[:130] in [c["client_id"] for c in Klamm(broker).json("clients")]
        assert "\x1b" not in Klamm(broker)("clients")
