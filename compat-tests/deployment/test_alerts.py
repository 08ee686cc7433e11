"""`config/alerts.yml`: each rule fires when it should, on metrics that Klamm really has."""

import json
import re

import pytest
import yaml

from harness.admin import Admin
from harness.commands import Klamm
from harness.peers import REPOSITORY, program
from harness.processes import run
from harness.waiting import wait_for

pytestmark = pytest.mark.klamm_only

FILE = REPOSITORY / "config/alerts.yml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(FILE.read_text())["groups"][0]["rules"]}

DEAD_LETTERS = 'klamm_subscription_unwritten_dead_letters{namespace="public/default",group="g"}'


def of_link(metric, **labels):
    labels = {"namespace": "public/default", "link": "old", **labels}
    return f"klamm_link_{metric}{{{','.join(f'{k}={json.dumps(v)}' for k, v in labels.items())}}}"


LAG, PROGRESS, STOPPED, RISK = (
    of_link(metric, topic="prices")
    for metric in ("lag_seconds", "progress_ratio", "topic_stopped", "tombstone_risk_ratio")
)
PAUSED, MISSED = of_link("paused"), of_link("missed_records_total")
UNREACHABLE = of_link("error", topic="", error="connection refused")
CUT_BACK = of_link("error", topic="prices", error="the log was cut back")
# One node's series, and for each alert the one that changes, a sample a minute.
HEALTHY = {
    "up": 1,
    'klamm_brokers{state="active"}': 3,
    'klamm_brokers{state="fenced"}': 0,
    "klamm_under_replicated_partitions": 0,
    "klamm_under_min_in_sync_partitions": 0,
    "klamm_leaderless_partitions": 0,
    "klamm_offline_partitions": 0,
    "klamm_disk_full": 0,
    'klamm_namespace_stored_bytes{namespace="public/default"}': 89,
    'klamm_namespace_quota_bytes{namespace="public/default"}': 100,
    'klamm_tenant_stored_bytes{tenant="public"}': 89,
    'klamm_tenant_quota_bytes{tenant="public"}': 100,
    DEAD_LETTERS: 0,
    "klamm_quorum_is_leader": 1,
    "klamm_quorum_in_touch": 1,
    "klamm_quorum_voters": 3,
    "klamm_quorum_voters_in_touch": 3,
    "klamm_quorum_term": 40,
    LAG: 0,
    PROGRESS: 1,
    STOPPED: 0,
    RISK: 0.49,
    PAUSED: 0,
    MISSED: 0,
}
TROUBLES = {
    "KlammNodeDown": {"up": "1 0x10"},
    "KlammBrokersFenced": {'klamm_brokers{state="fenced"}': "1x10"},
    "KlammUnderReplicatedPartitions": {"klamm_under_replicated_partitions": "1x10"},
    "KlammUnderMinInSyncPartitions": {"klamm_under_min_in_sync_partitions": "1x10"},
    "KlammLeaderlessPartitions": {"klamm_leaderless_partitions": "1x10"},
    "KlammOfflinePartitions": {"klamm_offline_partitions": "1x10"},
    "KlammDiskFull": {"klamm_disk_full": "1x10"},
    "KlammNamespaceNearQuota": {
        'klamm_namespace_stored_bytes{namespace="public/default"}': "91x10"
    },
    "KlammTenantNearQuota": {'klamm_tenant_stored_bytes{tenant="public"}': "91x10"},
    "KlammDeadLettersStuck": {DEAD_LETTERS: "1x10"},
    "KlammQuorumHasNoLeader": {"klamm_quorum_is_leader": "0x10"},
    "KlammCutOffFromQuorum": {"klamm_quorum_in_touch": "0x10"},
    "KlammVotersMissing": {"klamm_quorum_voters_in_touch": "2x10"},
    "KlammQuorumUnstable": {"klamm_quorum_term": "40+2x10"},
    "KlammLinkLagging": {LAG: "301x10", PROGRESS: "0+0.01x10"},
    "KlammLinkNotCatchingUp": {LAG: "61x10", PROGRESS: "0.5x10"},
    "KlammLinkFailing": {UNREACHABLE: "1x10", LAG: "61x10"},
    "KlammLinkTopicStopped": {STOPPED: "1x10", CUT_BACK: "1x10", LAG: "301+60x10"},
    "KlammLinkTombstonesAtRisk": {RISK: "0.5x10", PAUSED: "1x10"},
    "KlammLinkMissedRecords": {MISSED: "0x7 5 5 5"},
}
A_RESTART = {
    'klamm_brokers{state="fenced"}': "0x7 1 1 1",
    "klamm_under_replicated_partitions": "0x7 9 9 9",
    "klamm_quorum_voters_in_touch": "3x7 2 2 2",
    "klamm_quorum_term": "40x7 41 41 41",
    UNREACHABLE: "_x8 1 1 1",
    LAG: "0x7 61 121 181",
}
A_PAUSE = {PAUSED: "1x10", LAG: "301+60x10", PROGRESS: "0.5x10"}


def expect_firing(alerts, changes, folder, *, minutes=10, summaries=None):
    """Beside a second node that follows the first.

    `summaries` has, for alerts of the link, their further labels and their words.
    """

    def labelled(name, instance):
        metric, _, labels = name.removesuffix("}").partition("{")
        return f'{metric}{{job="klamm",instance="{instance}",{labels}}}'

    steady = {name: f"{value}x{minutes}" for name, value in HEALTHY.items()}
    following = {f"klamm_quorum_{it}": f"0x{minutes}" for it in ("is_leader", "voters_in_touch")}
    nodes = {"first": steady | changes, "second": steady | following}
    series = [
        {"series": labelled(name, instance), "values": values}
        for instance, own in nodes.items()
        for name, values in own.items()
    ]
    check = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": f"{minutes}m",
        "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in alerts],
    }
    tests = [{"interval": "1m", "input_series": series, "promql_expr_test": [check]}]
    if summaries:
        labels = {"job": "klamm", "namespace": "public/default", "link": "old"}
        tests[0]["alert_rule_test"] = [
            {
                "alertname": alert,
                "eval_time": check["eval_time"],
                "exp_alerts": [
                    {
                        "exp_labels": labels | RULES[alert]["labels"] | more,
                        "exp_annotations": {"summary": text},
                    }
                ],
            }
            for alert, (more, text) in summaries.items()
        ]
    (folder / "test.yml").write_text(json.dumps({"rule_files": [str(FILE)], "tests": tests}))
    run([program("promtool"), "test", "rules", folder / "test.yml"])


@pytest.mark.parametrize("alert", RULES)
def test_a_trouble_fires_its_alert_alone(alert, tmp_path):
    expect_firing([alert], TROUBLES[alert], tmp_path)


@pytest.mark.parametrize(
    "changes", [{}, A_RESTART, {"up": "0x10"}, A_PAUSE], ids=["calm", "restart", "absent", "paused"]
)
def test_nothing_fires_without_trouble(changes, tmp_path):
    expect_firing([], changes, tmp_path)


def test_a_links_alerts_give_its_errors_words_even_if_they_change(tmp_path):
    changes = TROUBLES["KlammLinkTopicStopped"] | {
        of_link("error", topic="stock", error="timed out"): "1x7 stale",
        of_link("error", topic="stock", error="may not be read"): "_x8 1 1 1",
    }
    summaries = {
        "KlammLinkFailing": ({}, "Link old fails: may not be read"),
        "KlammLinkTopicStopped": (
            {"topic": "prices", "error": "the log was cut back"},
            "Link old has stopped copying prices: the log was cut back",
        ),
    }
    expect_firing(summaries, changes, tmp_path, summaries=summaries)


@pytest.mark.parametrize(("minutes", "alerts"), [(10, ["KlammLinkMissedRecords"]), (70, [])])
def test_records_missed_before_the_first_scrape_are_told_for_an_hour(minutes, alerts, tmp_path):
    expect_firing(alerts, {MISSED: "5x70"}, tmp_path, minutes=minutes)


def test_a_cluster_exports_every_series_that_a_rule_names(start_cluster, start_broker):
    named = {
        it for rule in RULES.values() for it in re.findall(r"klamm_\w+(?:{.*?})?", rule["expr"])
    }
    leader = start_cluster().quorum_leader()
    for holder in ("tenants/public", "namespaces/public/default"):
        Admin(leader)("PATCH", f"{holder}/settings", {"klamm.quota.bytes": 100})
    Klamm(leader)("topic", "create", "jobs", "--partitions", 3)
    Klamm(leader)("consume", "jobs", "--subscription", "g", "--type", "shared", "--until-end")

    source = start_broker()
    Klamm(source)(
        "topic", "create", "prices", "--partitions", 3, "--config", "cleanup.policy=compact"
    )
    Klamm(leader)("link", "create", "old", "--source", source.address, "--topics", "prices")
    wait_for("the mirror's series", lambda: {PROGRESS, RISK} <= set(leader.metrics()))

    errors = {"klamm_link_error", 'klamm_link_error{topic=""}'}
    assert named and named <= {*errors, *HEALTHY, *(series.partition("{")[0] for series in HEALTHY)}
    assert set(HEALTHY) - {"up"} <= set(leader.metrics())

    source.kill()
    for topic in ("", "prices"):
        begun = of_link("error", topic=topic, error="").removesuffix('"}')
        wait_for(begun, lambda begun=begun: any(it.startswith(begun) for it in leader.metrics()))
    run([program("promtool"), "check", "metrics"], leader.http("/metrics"))
