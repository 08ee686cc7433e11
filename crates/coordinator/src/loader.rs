//! Rebuilds a group coordinator from its log.

use std::collections::HashMap;

use crate::classic::Classic;
use crate::consumer::Draft;
use crate::group::Group;
use crate::membership::Membership;
use crate::pending::OpenTransactions;
use crate::share::Share;
use crate::{Coordinator, Record, Step, Surroundings, Text};

#[derive(Default)]
pub struct Loader {
    groups: HashMap<Text, Group>,
    drafts: HashMap<Text, Draft>,
    shares: HashMap<Text, Share>,
    transactions: OpenTransactions,
}

impl Loader {
    pub fn replay(&mut self, record: Record) {
        match record {
            Record::Offset { group, topic, partition, value } => {
                self.change(&group, |it| it.offsets.set(&group, &topic, partition, value));
            }
            Record::PendingOffset { transaction: transaction @ (producer, _), group, commit } => {
                self.transactions.add(transaction, &group, &commit);
                self.change(&group, |it| it.offsets.hold(&group, producer, commit));
            }
            Record::Marker(marker) => {
                for (id, key) in self.transactions.end(marker.producer) {
                    self.change(&id, |it| {
                        it.offsets.settle(&id, key, marker.producer, marker.verdict)
                    });
                }
            }
            Record::Group { group, value } => self.change(&group, |it| {
                let classic = value.map(|logged| Classic::restore(it.id.clone(), logged));
                it.members = Membership::Classic(Box::new(
                    classic.unwrap_or_else(|| Classic::new(it.id.clone())),
                ));
            }),
            Record::Consumer { group, record } => {
                let draft = self.drafts.entry(group.clone()).or_default();
                draft.replay(record);
                if draft.is_empty() {
                    self.drafts.remove(&group);
                }
            }
            Record::Share { group, record } => {
                let share = self
                    .shares
                    .entry(group.clone())
                    .or_insert_with_key(|id| Share::new(id.clone()));
                share.apply(&record);
                if share.is_blank() {
                    self.shares.remove(&group);
                }
            }
        }
    }

    /// Deadlines are not logged, so every member gets a fresh session.
    pub fn finish(mut self, step: &mut Step, around: Surroundings) -> Coordinator {
        for (id, draft) in std::mem::take(&mut self.drafts) {
            if let Some(consumer) = draft.finish(step, &around, id.clone()) {
                self.change(&id, |group| group.members = Membership::Consumer(Box::new(consumer)));
            }
        }
        for (id, share) in std::mem::take(&mut self.shares) {
            self.change(&id, |group| group.members = Membership::Share(Box::new(share)));
        }
        Coordinator::resume(step, around, self.groups, self.transactions)
    }

    fn change(&mut self, id: &Text, change: impl FnOnce(&mut Group)) {
        let group = self.groups.entry(id.clone()).or_insert_with(|| Group::new(id.clone()));
        change(group);
        if group.is_vacant() {
            self.groups.remove(id);
        }
    }
}
