//! What each broker stores for the namespaces that have a disk quota, and what follows from the sum.
//!
//! A partition is counted by its leader, once for each of its replicas. Every broker hears the same
//! reports, so each can tell by itself which of its segments are the oldest of all.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use klamm_metadata::settings::QuotaAction;
use klamm_metadata::{Namespace, Space, Tenancy};
use klamm_protocol::{NodeId, Offset, PartitionId};
use serde::{Deserialize, Serialize};

/// One broker's share of one namespace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(super) namespace: Namespace,
    pub(super) namespace_id: u64,
    /// Stands for who leads what. Reports that differ in it may count a partition twice.
    pub(super) layout: u64,
    pub(super) bytes: u64,
    /// The first that may be evicted, oldest first.
    pub(super) oldest: Vec<Victim>,
}

/// A segment. They sort by age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Victim {
    pub(super) newest_ms: i64,
    pub(super) partition: PartitionId,
    pub(super) end: Offset,
    pub(super) bytes: u64,
}

#[derive(Default)]
struct Account {
    reports: BTreeMap<NodeId, Report>,
    /// What this broker has appended since it last began to measure, and while it measures.
    unmeasured: u64,
    total: u64,
    /// It is over a quota, and has nothing that could be evicted.
    is_stuck: bool,
}

#[derive(Default)]
pub(super) struct Ledger {
    accounts: HashMap<Namespace, Account>,
    tenant_totals: HashMap<String, u64>,
    /// The partitions of the others have new leaders, or are out of reach.
    live: BTreeSet<NodeId>,
}

impl Ledger {
    pub(super) fn total(&self, namespace: &Namespace) -> u64 {
        self.accounts.get(namespace).map_or(0, |account| account.total)
    }

    fn tenant_total(&self, namespace: &Namespace) -> u64 {
        self.tenant_totals.get(namespace.tenant()).copied().unwrap_or(0)
    }

    /// What to do with a write, unless there is room for it.
    pub(super) fn verdict(&self, namespace: &Namespace, space: &Space) -> Option<QuotaAction> {
        let is_full = space.limits.bytes.is_some_and(|limit| self.total(namespace) >= limit)
            || space.tenant_limits.bytes.is_some_and(|limit| self.tenant_total(namespace) >= limit);
        let is_stuck = || self.accounts.get(namespace).is_some_and(|account| account.is_stuck);
        match space.limits.action {
            QuotaAction::Evict => (is_full && is_stuck()).then_some(QuotaAction::Hold),
            action => is_full.then_some(action),
        }
    }

    pub(super) fn add(&mut self, namespace: &Namespace, bytes: u64) {
        self.change(namespace, |account| account.unmeasured += bytes);
    }

    pub(super) fn unmeasured(&self, namespace: &Namespace) -> u64 {
        self.accounts.get(namespace).map_or(0, |account| account.unmeasured)
    }

    /// `covers` is how much of what was unmeasured the report includes.
    pub(super) fn enter(&mut self, node: NodeId, report: Report, covers: u64) {
        self.change(&report.namespace.clone(), |account| {
            account.unmeasured = account.unmeasured.saturating_sub(covers);
            if account.reports.values().all(|it| it.namespace_id <= report.namespace_id) {
                account.reports.retain(|_, it| it.namespace_id == report.namespace_id);
                account.reports.insert(node, report);
            }
        });
    }

    /// Forgets a namespace that has been deleted, though not a successor of the same name.
    pub(super) fn close(&mut self, namespace: &Namespace, id: u64) {
        self.change(namespace, |account| {
            account.reports.retain(|_, report| report.namespace_id > id);
            account.unmeasured = 0;
        });
        if self.accounts[namespace].reports.is_empty() {
            self.accounts.remove(namespace);
        }
    }

    pub(super) fn set_live(&mut self, live: BTreeSet<NodeId>) {
        self.live = live;
        let all: Vec<_> = self.accounts.keys().cloned().collect();
        all.iter().for_each(|namespace| self.change(namespace, |_| {}));
    }

    pub(super) fn reports_of(&self, node: NodeId) -> Vec<Report> {
        self.accounts.values().filter_map(|account| account.reports.get(&node).cloned()).collect()
    }

    fn change(&mut self, namespace: &Namespace, change: impl FnOnce(&mut Account)) {
        let account = self.accounts.entry(namespace.clone()).or_default();
        change(account);
        let reports = account.reports.iter().filter(|(node, _)| self.live.contains(node));
        let total = account.unmeasured + reports.map(|(_, report)| report.bytes).sum::<u64>();
        let before = std::mem::replace(&mut account.total, total);
        match self.tenant_totals.remove_entry(namespace.tenant()) {
            Some((tenant, sum)) if sum + total > before => {
                self.tenant_totals.insert(tenant, sum + total - before)
            }
            None if total > 0 => self.tenant_totals.insert(namespace.tenant().into(), total),
            _ => None,
        };
    }

    /// The segments of `node` that have to go for a namespace and its tenant to be within their quotas.
    pub(super) fn victims(
        &mut self,
        node: NodeId,
        namespace: &Namespace,
        tenancy: &Tenancy,
    ) -> Vec<Victim> {
        let Some(space) = tenancy.space(namespace) else { return Vec::new() };
        let own = [(namespace, space)];
        let own = space.limits.bytes.and_then(|limit| self.choose(&own, limit));
        let siblings =
            space.tenant_limits.bytes.map(|limit| (tenancy.spaces_of(namespace.tenant()), limit));
        let shared = siblings.and_then(|(siblings, limit)| self.choose(&siblings, limit));
        let is_stuck = [&own, &shared].into_iter().flatten().any(Vec::is_empty);
        self.change(namespace, |account| account.is_stuck = is_stuck);
        // What goes for the namespace may be enough for the tenant, which is seen the next time.
        let chosen = own.filter(|own| !own.is_empty()).or(shared).unwrap_or_default();
        chosen.into_iter().filter(|(owner, _)| *owner == node).map(|(_, victim)| victim).collect()
    }

    /// The oldest segments that cover the excess. `None` if there is none, or it is not certain.
    fn choose(
        &self,
        spaces: &[(&Namespace, &std::sync::Arc<Space>)],
        limit: u64,
    ) -> Option<Vec<(NodeId, Victim)>> {
        let (mut bytes, mut victims) = (0, Vec::new());
        for (namespace, space) in spaces {
            let all = self.accounts.get(*namespace).into_iter().flat_map(|it| &it.reports);
            let reports: Vec<_> = all.filter(|(node, _)| self.live.contains(node)).collect();
            if reports.iter().any(|(_, report)| report.layout != reports[0].1.layout) {
                return None;
            }
            bytes += reports.iter().map(|(_, report)| report.bytes).sum::<u64>();
            for (node, report) in
                reports.iter().filter(|_| space.limits.action == QuotaAction::Evict)
            {
                victims.extend(report.oldest.iter().map(|victim| (**node, *victim)));
            }
        }
        let mut excess = bytes.checked_sub(limit).filter(|&excess| excess > 0)?;
        victims.sort_unstable_by_key(|(_, victim)| *victim);
        victims.retain(|(_, victim)| {
            let is_needed = excess > 0;
            excess = excess.saturating_sub(victim.bytes);
            is_needed
        });
        Some(victims)
    }
}

#[cfg(test)]
mod tests {
    use klamm_metadata::{Image, Record, Tenant};
    use klamm_protocol::TopicId;

    use super::*;

    fn node(id: i32) -> NodeId {
        NodeId::new(id).unwrap()
    }

    /// The tenant `t` may store 100 bytes. `t/a` evicts, and `t/b` refuses.
    fn tenancy() -> (Image, [Namespace; 2]) {
        let setting =
            |key: &str, value: &str| [(format!("klamm.quota.{key}"), value.to_owned())].into();
        let tenant =
            Tenant { name: "t".into(), overrides: setting("bytes", "100"), ..Tenant::default() };
        let (mut image, names) =
            (Image::default(), ["t/a", "t/b"].map(|it| Namespace::parse(it).unwrap()));
        image.apply(1, &[Record::Tenant(tenant.into())]);
        for (namespace, action) in names.clone().into_iter().zip(["evict", "refuse"]) {
            image.apply(
                1,
                &[Record::Namespace { namespace, id: 1, overrides: setting("action", action) }],
            );
        }
        (image, names)
    }

    /// Segments of 20 bytes, with these times.
    fn report(namespace: &Namespace, layout: u64, times: &[i64]) -> Report {
        let partition = PartitionId { topic: TopicId::random(), index: 0 };
        let victim =
            |&newest_ms| Victim { newest_ms, partition, end: Offset::default(), bytes: 20 };
        let (bytes, oldest) = (20 * times.len() as u64, times.iter().map(victim).collect());
        Report { namespace: namespace.clone(), namespace_id: 1, layout, bytes, oldest }
    }

    #[test]
    fn each_broker_evicts_its_own_among_the_oldest_unless_leaders_are_changing() {
        let ((image, [a, b]), mut ledger) = (tenancy(), Ledger::default());
        let times = |ledger: &mut Ledger, id| -> Vec<_> {
            ledger.victims(node(id), &a, image.tenancy()).iter().map(|it| it.newest_ms).collect()
        };
        ledger.set_live([node(1), node(2)].into());
        ledger.enter(node(1), report(&b, 7, &[0, 0]), 0);
        ledger.enter(node(1), report(&a, 7, &[1, 3, 5]), 0);
        ledger.enter(node(2), report(&a, 8, &[2, 4, 6]), 0);
        assert_eq!(times(&mut ledger, 1), [0; 0]);

        ledger.enter(node(2), report(&a, 7, &[2, 4, 6]), 0);
        assert_eq!([times(&mut ledger, 1), times(&mut ledger, 2)], [vec![1, 3], vec![2]]);
        let verdict = |ledger: &Ledger, it| ledger.verdict(it, image.tenancy().space(it).unwrap());
        assert_eq!([verdict(&ledger, &a), verdict(&ledger, &b)], [None, Some(QuotaAction::Refuse)]);

        ledger.set_live([node(2)].into());
        assert_eq!(verdict(&ledger, &b), None);
        ledger.close(&a, 1);
        ledger.add(&b, 99);
        assert_eq!((ledger.total(&a), verdict(&ledger, &b)), (0, None));
    }
}
