//! Gets cursors from the group's coordinator, and stores their updates there.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use klamm_coordinator::queue::Cursor;
use klamm_coordinator::{Claim, CursorError};
use klamm_metadata::settings::{DeliveryRules, OffsetReset};
use klamm_protocol::PartitionId;

use super::feed::{Feed, is_same_reign};
use super::state::isolation;
use super::{ShareError, Start, Subscription};
use crate::groups::{CursorAct, CursorAsk};
use crate::{Engine, Partition, PartitionError};

const FIRST_RETRY: Duration = Duration::from_millis(20);
const SLOWEST_RETRY: Duration = Duration::from_millis(500);
/// Keeps one call well within a request's size.
const PARTITIONS_PER_CALL: usize = 256;

type Answer = Result<Option<Cursor>, CursorError>;

impl Subscription {
    pub(super) async fn claim_cursors(&self, engine: &Arc<Engine>) {
        let (ids, rules) = self.with(engine, |state| {
            let ids = state.unclaimed.keys().copied().take(PARTITIONS_PER_CALL);
            (ids.collect::<Vec<_>>(), Arc::clone(&state.rules))
        });
        let mut claims = Vec::new();
        for id in ids {
            match engine.partition(id) {
                Ok(partition) => {
                    let (leader_epoch, token) = (partition.leader_epoch, fastrand::u64(..));
                    claims.push((partition, Claim { leader_epoch, token, sequence: 0 }));
                }
                Err(error) => self.with(engine, |state| state.install(id, Err(error.into()))),
            }
        }
        let ask = |(partition, claim): &(Partition, Claim)| CursorAsk {
            partition: partition.id(),
            claim: *claim,
            act: CursorAct::Claim,
        };
        let Some(answers) = self.insist(engine, claims.iter().map(ask).collect()).await else {
            let fail = |(partition, _): (Partition, _)| {
                self.with(engine, |it| {
                    it.install(partition.id(), Err(PartitionError::NotLeader.into()))
                })
            };
            return claims.into_iter().for_each(fail);
        };
        let rules = &rules;
        let open = |((partition, claim), answer): ((Partition, Claim), Answer)| async move {
            let id = partition.id();
            let found = self.started(engine, rules, &partition, claim, answer).await;
            self.with(engine, |state| {
                let feed = found
                    .and_then(|it| Ok(Feed::new(&engine.subscriptions, state, partition, it)?));
                state.install(id, feed);
            });
        };
        join_all(claims.into_iter().zip(answers).map(open)).await;
    }

    /// A cursor that has a start. A new one is stored first, or the next leader might choose a
    /// later start, and skip records.
    async fn started(
        &self,
        engine: &Arc<Engine>,
        rules: &DeliveryRules,
        partition: &Partition,
        claim: Claim,
        answer: Answer,
    ) -> Result<(Cursor, Claim), ShareError> {
        if let Some(cursor) = answer? {
            return Ok((cursor, claim));
        }
        let cursor =
            Cursor::at(engine.find(partition, first_place(rules), isolation(rules)).await?);
        let claim = Claim { sequence: claim.sequence + 1, ..claim };
        let ask =
            CursorAsk { partition: partition.id(), claim, act: CursorAct::Store(cursor.clone()) };
        let answer = self.insist(engine, vec![ask]).await.and_then(|mut answers| answers.pop());
        answer.ok_or(PartitionError::NotLeader)??;
        Ok((cursor, claim))
    }

    pub(super) async fn store_cursors(&self, engine: &Arc<Engine>) {
        let asks = self.with(engine, |state| {
            let ids: Vec<_> = std::iter::from_fn(|| state.unstored.pop_first())
                .take(PARTITIONS_PER_CALL)
                .collect();
            let take = |partition: PartitionId| {
                state.change(partition, |feed, _| {
                    feed.claim.sequence += 1;
                    feed.claim.leader_epoch = feed.partition.leader_epoch;
                    CursorAsk {
                        partition,
                        claim: feed.claim,
                        act: CursorAct::Store(feed.queue.take_update()),
                    }
                })
            };
            ids.into_iter().filter_map(take).collect::<Vec<_>>()
        });
        let claims: Vec<_> = asks.iter().map(|ask| (ask.partition, ask.claim)).collect();
        let mut answers = self.insist(engine, asks).await.into_iter().flatten();
        self.with(engine, |state| {
            for (id, claim) in claims {
                let answer = answers.next().unwrap_or(Err(CursorError::Fenced));
                if state.feeds.get(&id).is_none_or(|feed| feed.claim != claim) {
                    continue;
                }
                match answer {
                    Ok(_) => {
                        let endings = state.change(id, |feed, _| {
                            feed.stored.send_modify(|stored| *stored = Ok(claim.sequence));
                            feed.queue.stored()
                        });
                        state.outbox.add_endings(&self.group.name, id, endings.unwrap_or_default());
                    }
                    // Memory is ahead of the coordinator, which alone is the truth.
                    Err(error) => {
                        if error == CursorError::Full {
                            tracing::warn!(group = ?self.group.name, "cannot store a cursor: {error}");
                        }
                        state.change(id, |feed, _| feed.stored.send_modify(|it| *it = Err(error)));
                        state.retire(id);
                    }
                }
            }
        });
    }

    /// Asks until the coordinator answers, or none of the partitions is led here any more.
    async fn insist(&self, engine: &Arc<Engine>, asks: Vec<CursorAsk>) -> Option<Vec<Answer>> {
        if !self.is_durable() {
            return Some(vec![Ok(None); asks.len()]);
        }
        let is_led = |ask: &CursorAsk| {
            engine
                .partition(ask.partition)
                .is_ok_and(|it| is_same_reign(ask.claim.leader_epoch, it.leader_epoch))
        };
        let mut pause = FIRST_RETRY;
        while asks.iter().any(is_led) {
            if let Some(answers) = engine.ask_cursors(&self.group, &asks).await {
                return Some(answers);
            }
            tokio::time::sleep(pause).await;
            pause = SLOWEST_RETRY.min(2 * pause);
        }
        None
    }
}

/// As `share.auto.offset.reset` has it.
fn first_place(rules: &DeliveryRules) -> Start {
    match rules.reset {
        OffsetReset::Earliest => Start::Earliest,
        OffsetReset::Latest => Start::Latest,
        OffsetReset::Before(span) => Start::ago(span),
    }
}
