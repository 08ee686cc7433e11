//! Sends a backup's pieces to the leaders of their new partitions.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::Context;
use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use indicatif::ProgressBar;
use klamm_backup::{Answer, Ask, Stored};
use klamm_client::{ClientError, Cluster, Connection};
use klamm_protocol::{ErrorCode, NodeId, Offset, PartitionId};

use super::place::Place;
use super::{call, connect_to, leaders, unexpected};
use crate::output::progress_of_bytes;

/// These bound the memory: so many partitions at once, each with so many pieces on their way.
const WORKERS: usize = 4;
const READ_AHEAD: usize = 3;

struct Worker<'a> {
    cluster: &'a Cluster,
    place: &'a Place,
    backup: u64,
    progress: &'a ProgressBar,
    connections: HashMap<NodeId, Connection>,
}

pub(super) async fn fill(
    cluster: &Cluster,
    place: &Place,
    backup: u64,
    partitions: Vec<(PartitionId, &Stored)>,
) -> anyhow::Result<()> {
    let pieces = partitions.iter().flat_map(|(_, stored)| &stored.pieces);
    let progress = &progress_of_bytes(Some(pieces.map(|piece| u64::from(piece.bytes)).sum()));
    let queue = RefCell::new(partitions.into_iter());
    let next = || queue.borrow_mut().next();
    let work = async |_| {
        let mut worker = Worker { cluster, place, backup, progress, connections: HashMap::new() };
        while let Some((partition, stored)) = next() {
            worker.fill(partition, stored).await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..WORKERS).map(work)).await.map(drop)
}

impl Worker<'_> {
    async fn fill(&mut self, partition: PartitionId, stored: &Stored) -> anyhow::Result<()> {
        let mut backoff = self.cluster.backoff();
        loop {
            let mut has_advanced = false;
            let Err(error) = self.attempt(partition, stored, &mut has_advanced).await else {
                return Ok(());
            };
            if has_advanced {
                backoff = self.cluster.backoff();
            }
            self.connections.clear();
            backoff.after(error.downcast()?).await?;
        }
    }

    /// Goes on from wherever the log ends.
    async fn attempt(
        &mut self,
        partition: PartitionId,
        stored: &Stored,
        has_advanced: &mut bool,
    ) -> anyhow::Result<()> {
        let moved = || ClientError::refused("a partition", ErrorCode::LeaderNotAvailable);
        let leader = leaders(self.cluster, vec![partition]).await?.pop().flatten();
        let leader = leader.context("a topic has been deleted meanwhile")?.ok_or_else(moved)?;
        let connection = match self.connections.entry(leader) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(entry) => entry.insert(connect_to(self.cluster, leader).await?),
        };
        let (backup, place) = (self.backup, self.place);
        let append = async |after, bounds, batches, reached| {
            match call(connection, &Ask::Append { backup, partition, after, bounds }, batches)
                .await?
            {
                (Answer::End(end), _) if end >= reached => Ok(end),
                // A leader that has been away has lost what was not committed.
                (Answer::End(_), _) => Err(moved()),
                _ => Err(unexpected()),
            }
        };
        let mut end = append(Offset::ZERO, None, Bytes::new(), Offset::ZERO).await?;
        let read = async |piece: &klamm_backup::Piece| (piece.next, place.piece(*piece).await);
        let mut pieces = stream::iter(stored.pieces_after(end)).map(read).buffered(READ_AHEAD);
        while let Some((next, batches)) = pieces.next().await {
            let batches = batches?;
            self.progress.inc(batches.len() as u64);
            end = append(end, None, batches, next).await?;
            *has_advanced = true;
        }
        append(end, Some((stored.start, stored.end)), Bytes::new(), stored.end).await?;
        Ok(())
    }
}
