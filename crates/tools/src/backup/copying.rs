//! Copies batches from their leaders into packs.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use futures_util::future::join_all;
use indicatif::ProgressBar;
use klamm_backup::{Answer, Ask, Got, Manifest, Pack, Piece, Want};
use klamm_client::{ClientError, Cluster};
use klamm_metadata::Record;
use klamm_protocol::{ErrorCode, NodeId, TopicId, crc32c};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::place::Place;
use super::{call, connect_to, leaders, unexpected};

/// These bound the memory: each holds one pack.
const MAX_READS: usize = 4;
const MAX_WRITES: usize = 4;
const WANTS_PER_CALL: usize = 2_000;

struct Copier<'a> {
    cluster: &'a Cluster,
    place: &'a Place,
    manifest: RefCell<&'a mut Manifest>,
    reads: Semaphore,
    writes: tokio::sync::Mutex<JoinSet<anyhow::Result<()>>>,
    packs: Cell<u32>,
    progress: &'a ProgressBar,
}

/// Adds what is wanted to the manifest, and returns once all of that is stored.
pub(super) async fn copy(
    cluster: &Cluster,
    place: &Place,
    manifest: &mut Manifest,
    mut wants: Vec<Want>,
    progress: &ProgressBar,
) -> anyhow::Result<()> {
    let (manifest, reads) = (RefCell::new(manifest), Semaphore::new(MAX_READS));
    let (writes, packs) = Default::default();
    let copier = Copier { cluster, place, manifest, reads, writes, packs, progress };
    let mut backoff = cluster.backoff();
    while !wants.is_empty() {
        let (mut by_leader, copied) = (BTreeMap::<_, VecDeque<_>>::new(), progress.position());
        let found = leaders(cluster, wants.iter().map(|it| it.partition).collect()).await?;
        for (want, leader) in wants.drain(..).zip(found) {
            match leader {
                Some(leader) => by_leader.entry(leader).or_default().push_back(want),
                None => copier.forget(want.partition.topic),
            }
        }
        let lanes = by_leader.iter_mut().map(|(leader, wants)| copier.copy_from(*leader, wants));
        let troubles = join_all(lanes).await.into_iter().collect::<anyhow::Result<Vec<_>>>()?;
        wants.extend(by_leader.into_values().flatten());
        if progress.position() > copied {
            backoff = cluster.backoff();
        }
        if let Some(trouble) = troubles.into_iter().flatten().max_by_key(|it| !it.is_retriable()) {
            backoff.after(trouble).await?;
        }
    }
    let mut writes = copier.writes.into_inner();
    while let Some(written) = writes.join_next().await {
        written??;
    }
    Ok(())
}

impl Copier<'_> {
    /// The topic has been deleted since the cut.
    fn forget(&self, topic: TopicId) {
        let (mut manifest, removal) = (self.manifest.borrow_mut(), Record::TopicRemoved(topic));
        if manifest.records.last() != Some(&removal) {
            manifest.partitions.retain(|id, _| id.topic != topic);
            manifest.records.push(removal);
        }
    }

    /// Leaves in `wants` what it could not copy, and returns why. An error is one of the place.
    async fn copy_from(
        &self,
        leader: Option<NodeId>,
        wants: &mut VecDeque<Want>,
    ) -> anyhow::Result<Option<ClientError>> {
        let leaderless = || ClientError::refused("a partition", ErrorCode::LeaderNotAvailable);
        let connection = async { connect_to(self.cluster, leader.ok_or_else(leaderless)?).await };
        let connection = match connection.await {
            Ok(connection) => connection,
            Err(trouble) => return Ok(Some(trouble)),
        };
        while !wants.is_empty() {
            let _turn = self.reads.acquire().await?;
            let ask = Ask::Read(wants.iter().take(WANTS_PER_CALL).copied().collect());
            let (got, bytes) = match call(&connection, &ask, Bytes::new()).await {
                Ok((Answer::Read(got), bytes)) => (got, bytes),
                Ok(_) => return Ok(Some(unexpected())),
                Err(trouble) => return Ok(Some(trouble)),
            };
            let pack = self.note(got, &bytes, wants).ok_or_else(unexpected)?;
            let (mut writes, place) = (self.writes.lock().await, self.place.clone());
            if writes.len() >= MAX_WRITES {
                writes.join_next().await.transpose()?.transpose()?;
            }
            self.progress.inc(bytes.len() as u64);
            if !bytes.is_empty() {
                writes.spawn(async move { place.put_pack(pack, bytes).await });
            }
        }
        Ok(None)
    }

    /// `None` if the reply is not what was asked for.
    fn note(&self, got: Vec<Got>, bytes: &[u8], wants: &mut VecDeque<Want>) -> Option<Pack> {
        let (mut manifest, mut position) = (self.manifest.borrow_mut(), 0);
        let pack = Pack { backup: manifest.id, number: self.packs.replace(self.packs.get() + 1) };
        for Got { partition, start, next, bytes: size } in got {
            let want =
                wants.front_mut().filter(|it| it.partition == partition && it.from < next)?;
            let checksum = crc32c(&[bytes.get(position as usize..)?.get(..size as usize)?]);
            if let Some(stored) = manifest.partitions.get_mut(&partition) {
                if start > want.from {
                    // What was copied before would be followed by a hole.
                    (stored.start, stored.pieces) = (start.min(stored.end), Vec::new());
                }
                stored.pieces.extend((size > 0).then_some(Piece {
                    pack,
                    position,
                    bytes: size,
                    checksum,
                    next,
                }));
            }
            (want.from, position) = (next, position + size);
            if next >= want.until {
                wants.pop_front();
            }
        }
        Some(pack)
    }
}
