"""`--bootstrap-server`, `--command-config` and `klamm broker-api-versions`."""

import socket

import pytest

from harness.broker import free_port
from harness.groups import GroupScene
from harness.peers import kafka_tool, klamm_binary
from harness.processes import run


def test_an_unreachable_broker_is_named_and_the_next_is_tried(klamm, broker):
    klamm.address = nobody = f"127.0.0.1:{free_port()}"
    assert klamm.error("topic", "list").startswith(f"error: cannot connect to {nobody}: ")

    klamm.address = f"{nobody},PLAINTEXT://{broker.address}"
    assert klamm("topic", "list").startswith("TOPIC")


@pytest.mark.klamm_only
def test_the_http_port_is_not_mistaken_for_a_broker(klamm, broker):
    klamm.address = f"127.0.0.1:{broker.http_port}"
    error = klamm.error("topic", "list")
    assert "HTTP" in error or "is it a PLAINTEXT Kafka listener?" in error


def test_a_silent_server_times_out(klamm, tmp_path):
    config = tmp_path / "client.properties"
    config.write_text("socket.connection.setup.timeout.ms=100")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        klamm.address = f"127.0.0.1:{silent.getsockname()[1]}"
        error = klamm.error("topic", "list", "--command-config", config)
    assert error == f"error: {klamm.address} did not answer within 100ms"


def test_the_config_file_gives_the_address_and_the_client_id(klamm, broker, name, tmp_path):
    config = tmp_path / "client.properties"
    text = f"bootstrap.servers = {broker.address} \r\n\r\nclient.id: auditor\r\nlinger.ms=5\r\n"
    config.write_bytes(text.encode("utf-8-sig"))
    scene = GroupScene(broker, name)

    listing = run([klamm_binary(), "topic", "list", "--command-config", config])
    assert name in listing.stdout
    assert listing.stderr == f"warning: {config}: no effect here: linger.ms\n"

    with klamm.start("consume", name, "--group", name, "--command-config", config):
        scene.wait_until_shared_by(1)
        assert klamm.json("group", "describe", name)["members"][0]["client_id"] == "auditor"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("isolation.level=serializable", "not read_committed or read_uncommitted"),
        ("request.timeout.ms=30s", 'request.timeout.ms is "30s"'),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(klamm, tmp_path, text, reason):
    config = tmp_path / "client.properties"
    config.write_text(text)
    error = klamm.error("topic", "list", "--command-config", config)
    assert error.startswith(f"error: {config}: ") and reason in error


def test_api_versions_are_laid_out_as_kafkas_tool_does(klamm, broker, wire):
    ours = klamm("broker-api-versions").splitlines()
    theirs = run(kafka_tool("broker-api-versions", "--bootstrap-server", broker.address))
    theirs = theirs.stdout.splitlines()

    assert (ours[0], ours[-1]) == (theirs[0], theirs[-1])
    # The two programs differ only in which versions they can use.
    assert [line.split(" [")[0] for line in ours] == [line.split(" [")[0] for line in theirs]
    for api in ("Produce(0)", "Fetch(1)", "Metadata(3)", "Heartbeat(12)", "EndTxn(26)"):
        assert next(line for line in ours if api in line) in theirs

    (node,) = klamm.json("broker-api-versions")
    (fetch,) = [api for api in node["apis"] if api["name"] == "Fetch"]
    assert range(fetch["min_version"], fetch["max_version"] + 1) == wire.advertised()["Fetch"]
