"""The console in a real browser, as a person uses it. One file, so that one Chromium serves all."""

import re
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from harness import calls
from harness.access import acl, grant
from harness.admin import Admin
from harness.batches import Record, build_batch
from harness.commands import Klamm
from harness.console import Console, chromium
from harness.registry import Registry, envelope, record
from harness.security import ADMIN, Security, login

pytestmark = pytest.mark.klamm_only
expect.set_options(timeout=30_000)

MARKUP = '<img src=x onerror="window.ran=1"></td><script>window.ran=1</script>'
OFFSET, VALUE = 3, 5


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def open_console(browser):
    context, opened = browser.new_context(timezone_id="UTC"), []

    def open_tab(broker):
        opened.append(Console(context.new_page(), broker))
        return opened[-1]

    yield open_tab
    context.close()
    assert [fault for console in opened for fault in console.faults] == []


@pytest.fixture
def console(open_console, broker):
    return open_console(broker)


def test_a_topic_is_created_written_and_followed(console, wire, name):
    console.open("topics")
    console.click("New topic")
    console.fill(Name=name, Partitions=2, Settings="\nretention.ms = soon\n")
    console.click("Create")
    expect(console.page.get_by_role("alert")).to_contain_text("retention.ms")
    console.fill(Settings="retention.ms=5000000")
    console.click("Create")
    expect(console.page.get_by_role("heading", name=name)).to_be_visible()
    calls.wait_until_led(wire, name, 2)

    console.click("Send a record")
    console.fill(Key="clé", Partition=1, Value="first", Headers="source=console")
    console.click("Send")
    expect(console.page.locator(".toast").last).to_have_text("Sent to partition 1, at offset 0.")
    (sent,) = calls.read_records(wire, name, 1)
    assert (sent.key.decode(), sent.value) == ("clé", b"first")
    assert sent.headers == [("source", b"console")]

    calls.produce(wire, name, [b'{"id":9007199254740993}', b"\xff\x00"])
    expect(console.column(VALUE)).to_have_text(["ff 00", '{"id": 9007199254740993}', "first"])

    console.click("Settings")
    expect(console.row("retention.ms")).to_contain_text("5000000topic")
    console.click("Partitions")
    expect(console.column(5)).to_have_text(["2", "1"])


def test_records_are_found_by_offset_and_by_time(console, wire, name):
    calls.create_topic(wire, name, configs={"retention.ms": -1})
    noon = int(datetime(2026, 5, 1, 12, tzinfo=UTC).timestamp() * 1000)
    calls.produce(wire, name, [Record(b"n%d" % n, timestamp=noon + 1000 * n) for n in range(200)])

    def expect_offsets(newest, oldest):
        expect(console.column(OFFSET)).to_have_text([str(n) for n in range(newest, oldest - 1, -1)])

    console.open("topic", name=name)
    expect_offsets(199, 150)
    console.click("Older")
    expect_offsets(149, 100)
    console.control("Start").select_option("From an offset")
    console.fill(Offset=7)
    console.click("Show")
    expect_offsets(56, 7)
    console.click("Newer")
    expect_offsets(106, 57)
    console.control("Start").select_option("From a time")
    console.fill(Time="2026-05-01T12:03:15")
    console.click("Show")
    expect_offsets(199, 195)
    expect(console.row("n195")).to_contain_text("2026-05-01 12:03:15.000")


def test_values_are_decoded_and_encoded_by_their_schema(console, broker, wire, name):
    calls.create_topic(wire, name)
    schema = Registry(broker).register(f"{name}-value", record("item:string", "count:int"))
    calls.produce(wire, name, [envelope(schema, b"\x06tea\x04"), envelope(schema, b"\x7f")])

    console.open("topic", name=name)
    shown = [re.compile(f"^unlike schema {schema}"), '{"item": "tea", "count": 2}']
    expect(console.column(VALUE)).to_have_text(shown)
    console.click("Send a record")
    console.fill(Value='{"item": "jam", "count": "three"}')
    console.click("Send")
    expect(console.page.get_by_role("alert")).to_contain_text("count")
    console.fill(Value='{"item": "jam", "count": 3}')
    console.click("Send")
    expect(console.column(VALUE).first).to_contain_text("jam")
    assert calls.read_records(wire, name)[-1].value == envelope(schema, b"\x06jam\x06")


def test_names_and_contents_stay_text_and_a_group_is_reset(console, broker, wire, name):
    group = f"{MARKUP}/../?&#{name}"
    calls.create_topic(wire, name)
    markup = MARKUP.encode()
    calls.produce(wire, name, [Record(markup, markup, [(MARKUP, markup)])] * 5)
    calls.commit_offsets(wire, group, name, {0: 3})

    def expect_no_markup():
        expect(console.page.locator("main img, main script, dialog img")).to_have_count(0)
        assert console.page.evaluate("window.ran") is None

    console.open("topic", name=name)
    console.click("4")
    expect(console.page.locator(".record pre")).to_have_text([MARKUP] * 4)
    expect_no_markup()

    console.click("Groups")
    expect(console.column(6)).to_have_text(["2"])
    console.page.get_by_role("link", name=group).click()
    expect(console.page.get_by_role("heading", level=1)).to_have_text(group)
    console.click("Reset")
    console.control("Move to").select_option("An offset")
    console.fill(Offset=1)
    expect_no_markup()
    console.click("Reset")
    expect(console.column(4)).to_have_text(["4"])
    assert calls.committed_offsets(wire, group, name) == {0: 1}

    with broker.connect() as client:
        client.client_id = MARKUP
        client.call("ApiVersions", 3, client_software_name="probe", client_software_version="1.2")
        console.open("clients")
        expect(console.row(MARKUP)).to_contain_text("probe 1.2Kafka 2.4")
        expect_no_markup()


def test_a_cluster_shows_its_traffic_its_quotas_its_links_and_a_dead_broker(
    open_console, start_cluster, broker, wire, name
):
    cluster = start_cluster({"default.replication.factor": 3})
    cluster.create_topic("orders", [[2, 1, 3]])
    console, admin = open_console(cluster[1]), Admin(cluster[1])
    console.page.goto(console.url.removesuffix("console/"))
    expect(console.page.get_by_text("Healthy")).to_have_count(3)

    console.open("topics")
    expect(console.row("orders")).to_contain_text("0 B/s")
    with cluster.connect(2) as leader:
        batch = build_batch([bytes(100_000)])
        calls.succeeded(calls.produce_raw(leader, "orders", batch))
    # All three replicas count as stored, and only the leader's bytes as traffic.
    expect(console.row("orders")).to_contain_text(re.compile(r"300 kB.*[1-9][0-9.]* kB/s"))
    expect(console.page.locator(".chart .y-axis").first).to_contain_text("kB/s")

    admin.create_namespace("acme/shop")
    admin("PATCH", "namespaces/acme/shop/settings", {"klamm.quota.partitions": 10})
    admin("PUT", "persistent/acme/shop/carts/partitions", 4)
    console.open("namespaces")
    expect(console.row("acme/shop")).to_contain_text("4 of 10")

    calls.create_topic(wire, name)
    calls.produce(wire, name, [b"copied"])
    Klamm(cluster[1])("link", "create", "old", "--source", broker.address, "--topics", name)
    console.open("links")
    expect(console.row(name)).to_contain_text("100%")

    console.open("brokers")
    cluster[3].kill()
    expect(console.row("Broker 3")).to_contain_text("Down")
    expect(console.page.locator(".tiles")).to_contain_text(re.compile("2 of 3.*under-replicated"))
    cluster[1].kill()
    expect(console.page.get_by_text("The broker does not answer.")).to_be_visible()


def test_a_user_signs_in_and_sees_only_what_is_granted(open_console, start_broker):
    broker = start_broker(security=Security(users=["alice"]))
    with broker.connect() as wire:
        for topic in ("open", "secret"):
            calls.create_topic(wire, topic)
        grant(wire, [acl("alice", "Read", "Topic", "open")])
    console = open_console(broker)
    console.open()
    console.fill(User="alice", Password="guess")
    console.click("Sign in")
    expect(console.page.get_by_role("alert")).to_have_text("The login failed.")

    console.sign_in(login("alice"))
    expect(console.column(1)).to_have_text(["open"])
    expect(console.page.get_by_role("link", name="Brokers")).to_have_count(0)
    console.open("topic", name="open")
    expect(console.page.get_by_text("No records here.")).to_be_visible()
    expect(console.page.get_by_role("button", name="Send a record")).to_have_count(0)
    console.open("topic", name="secret")
    expect(console.page.get_by_text("The user lacks the right Describe")).to_be_visible()

    console.click("Sign out")
    console.sign_in(ADMIN)
    expect(console.page.get_by_role("heading", name="secret")).to_be_visible()


@pytest.fixture
def other_site():
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


ATTEMPTS = """async ([url, ticket, name]) => {
  const body = JSON.stringify({name, settings: {}});
  const headers = {"content-type": "application/json", "klamm-ticket": ticket};
  const calls = [
    [`${url}api/session`, {method: "POST", headers}],
    [`${url}api/in/public/default/topics`, {headers}],
    [`${url}api/in/public/default/topics`, {method: "POST", headers, body}],
    [`${url}api/in/public/default/topics`, {method: "POST", headers, body, mode: "no-cors"}],
    [`${url}../admin/v2/persistent/public/default/${name}-too`, {method: "PUT"}],
  ];
  const statuses = [];
  for (const call of calls) statuses.push(await fetch(...call).then((it) => it.status, () => 0));
  return statuses;
}"""


def test_a_page_of_another_site_can_do_nothing(console, browser, wire, other_site, name):
    console.open("topics")
    expect(console.page.get_by_role("heading", name="Topics")).to_be_visible()
    ticket = console.page.evaluate("localStorage['klamm-ticket']")
    renamed = console.url.replace("127.0.0.1", "pointed-here.example")

    with browser.new_page() as page:
        page.goto(other_site)
        assert page.evaluate(ATTEMPTS, [console.url, ticket, name]) == [0] * 5
        page.set_content(f'<iframe src="{console.url}"></iframe>')
        assert page.frames[1].url.startswith("chrome-error:")
        page.goto(renamed)
        expect(page.get_by_text("klamm.http.hosts")).to_be_visible()
        assert page.evaluate(ATTEMPTS, [renamed, ticket, name]) == [421] * 5
    assert all(calls.describe_topic(wire, it).error_code for it in (name, f"{name}-too"))

    # The same calls from the console's own page, so that the above could have failed.
    assert console.page.evaluate(ATTEMPTS, [console.url, ticket, name]) == [200, 200, 204, 401, 204]
