"""Runs that must lose data, to show that the checker notices. The broker needs no hook for them."""

import shutil

from harness.cluster import UNCLEAN

from .network import Cut
from .trial import Trial


def unclean_election(trial: Trial) -> None:
    """A leader acknowledges records alone, dies, and is replaced by a replica that lacks them."""
    cluster, (topic, index), leader = trial.cluster, ("os", 2), 4
    trial.set_up(min_in_sync=1)
    with trial.clients(only="writer"):
        trial.record("fault", value="unclean election")
        trial.network.cut([Cut(follower, leader, only_calls=True) for follower in (1, 2, 3)])
        cluster.wait_for_partition(topic, "to shrink", lambda p: p.in_sync == {leader}, index)
        # The first may be records that the followers had fetched before the cut.
        for _ in range(3):
            trial.wait_for_work([("writer", "ack", f"{topic}-{index}")])
    cluster[leader].kill()
    trial.network.heal()
    cluster.wait_for_partition(topic, "to go offline", lambda p: p.leader is None, index)
    assert cluster.elect(UNCLEAN, topic, [index]) == [0]
    cluster.start()


def forgetful_disks(trial: Trial) -> None:
    """Every disk goes back to an earlier state, as if it had only pretended to sync."""
    cluster = trial.cluster
    trial.set_up()
    cluster.kill()
    for node in cluster:
        shutil.copytree(node.data, node.folder / "earlier")
    cluster.start()
    with trial.clients():
        trial.wait_for_work(trial.all_work)
    trial.record("fault", value="forgetful disks")
    for node in cluster:
        node.wipe()
    for node in cluster:
        (node.folder / "earlier").rename(node.data)


SABOTAGES = {"unclean-election": unclean_election, "forgetful-disks": forgetful_disks}
