"""`config/alerts.yml`: each rule fires when it should, on metrics that Klamm really has."""

import json
import re

import pytest
import yaml

from harness.admin import Admin
from harness.commands import Klamm
from harness.peers import REPOSITORY, program
from harness.processes import run

pytestmark = pytest.mark.klamm_only

FILE = REPOSITORY / "config/alerts.yml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(FILE.read_text())["groups"][0]["rules"]}

DEAD_LETTERS = 'klamm_subscription_unwritten_dead_letters{namespace="public/default",group="g"}'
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
}
A_RESTART = {
    'klamm_brokers{state="fenced"}': "0x7 1 1 1",
    "klamm_under_replicated_partitions": "0x7 9 9 9",
    "klamm_quorum_voters_in_touch": "3x7 2 2 2",
    "klamm_quorum_term": "40x7 41 41 41",
}


def expect_firing(alerts, changes, folder):
    """After ten minutes, beside a second node that follows the first."""

    def labelled(name, instance):
        metric, _, labels = name.removesuffix("}").partition("{")
        return f'{metric}{{job="klamm",instance="{instance}",{labels}}}'

    steady = {name: f"{value}x10" for name, value in HEALTHY.items()}
    following = {"klamm_quorum_is_leader": "0x10", "klamm_quorum_voters_in_touch": "0x10"}
    nodes = {"first": steady | changes, "second": steady | following}
    series = [
        {"series": labelled(name, instance), "values": values}
        for instance, own in nodes.items()
        for name, values in own.items()
    ]
    check = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "10m",
        "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in alerts],
    }
    tests = [{"interval": "1m", "input_series": series, "promql_expr_test": [check]}]
    (folder / "test.yml").write_text(json.dumps({"rule_files": [str(FILE)], "tests": tests}))
    run([program("promtool"), "test", "rules", folder / "test.yml"])


@pytest.mark.parametrize("alert", RULES)
def test_a_trouble_fires_its_alert_alone(alert, tmp_path):
    expect_firing([alert], TROUBLES[alert], tmp_path)


@pytest.mark.parametrize(
    "changes", [{}, A_RESTART, {"up": "0x10"}], ids=["calm", "restart", "absent"]
)
def test_nothing_fires_without_trouble(changes, tmp_path):
    expect_firing([], changes, tmp_path)


def test_a_healthy_cluster_exports_every_series_that_a_rule_names(start_cluster):
    named = {
        it for rule in RULES.values() for it in re.findall(r"klamm_\w+(?:{.*?})?", rule["expr"])
    }
    leader = start_cluster().quorum_leader()
    for holder in ("tenants/public", "namespaces/public/default"):
        Admin(leader)("PATCH", f"{holder}/settings", {"klamm.quota.bytes": 100})
    Klamm(leader)("topic", "create", "jobs", "--partitions", 3)
    Klamm(leader)("consume", "jobs", "--subscription", "g", "--type", "shared", "--until-end")

    assert named and named <= {*HEALTHY, *(series.partition("{")[0] for series in HEALTHY)}
    assert set(HEALTHY) - {"up"} <= set(leader.metrics())
    run([program("promtool"), "check", "metrics"], leader.http("/metrics"))
