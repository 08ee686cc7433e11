//! Applies committed entries to the image, and publishes each new image.

use std::io;
use std::sync::Arc;

use arc_swap::ArcSwap;
use futures_util::{Stream, TryStreamExt};
use klamm_metadata::Image;
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::blocking;
use crate::format::Folder;
use crate::snapshot::Snapshot;
use crate::stored::{Entry, Payload, Progress, Types};

/// An image and its place in the log.
#[derive(Clone, Default)]
pub(crate) struct Applied {
    pub(crate) progress: Progress,
    pub(crate) image: Arc<Image>,
}

impl Applied {
    fn apply(&mut self, Entry { id, payload }: Entry) {
        self.progress.last = Some(id);
        let image = Arc::make_mut(&mut self.image);
        match payload {
            Payload::Records(records) => image.apply(id.index, &*records.0),
            Payload::Blank => image.apply(id.index, []),
            Payload::Members(members) => {
                image.apply(id.index, []);
                self.progress.members_since = Some(id);
                self.progress.members = members;
            }
        }
    }
}

#[derive(Clone)]
pub(crate) struct StateMachine {
    pub(crate) folder: Folder,
    applied: Arc<ArcSwap<Applied>>,
    changes: watch::Sender<Arc<Image>>,
    /// How far the snapshot file reaches. Held while it is written.
    snapshot_index: Arc<Mutex<Option<u64>>>,
}

impl StateMachine {
    pub(crate) fn new(folder: Folder, applied: Applied, snapshot_index: Option<u64>) -> Self {
        let changes = watch::Sender::new(applied.image.clone());
        Self {
            folder,
            applied: Arc::new(ArcSwap::from_pointee(applied)),
            changes,
            snapshot_index: Arc::new(Mutex::new(snapshot_index)),
        }
    }

    /// Returns its size. It never takes the place of a later one.
    pub(crate) async fn store_snapshot(
        &self,
        applied: Arc<Applied>,
        is_received: bool,
    ) -> io::Result<usize> {
        let machine = self.clone();
        let store = move || {
            let snapshot = Snapshot::of(&applied, is_received);
            let mut index = machine.snapshot_index.lock();
            if *index < applied.progress.index() {
                snapshot.write(&machine.folder)?;
                *index = applied.progress.index();
            }
            Ok(snapshot.plain_bytes)
        };
        blocking(store).await
    }

    /// Waits for one that is being written.
    pub(crate) async fn stop_snapshots(&self) {
        let index = Arc::clone(&self.snapshot_index);
        blocking(move || *index.lock() = Some(u64::MAX)).await;
    }

    pub(crate) fn applied(&self) -> Arc<Applied> {
        self.applied.load_full()
    }

    pub(crate) fn image(&self) -> Arc<Image> {
        self.applied.load().image.clone()
    }

    pub(crate) fn watch(&self) -> watch::Receiver<Arc<Image>> {
        self.changes.subscribe()
    }

    fn publish(&self, applied: Applied) {
        let image = applied.image.clone();
        self.applied.store(Arc::new(applied));
        self.changes.send_replace(image);
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Snapshot;
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let progress = &self.applied().progress;
        Ok((progress.last.map(Into::into), progress.membership()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut applied = Applied::clone(&self.applied());
        let mut responders = Vec::new();
        while let Some((entry, responder)) = entries.try_next().await? {
            applied.apply(entry.into());
            responders.extend(responder);
        }
        // Whoever hears that a command is done must find it in the image.
        self.publish(applied);
        responders.into_iter().for_each(|responder| responder.send(()));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMetaOf<Types>,
        snapshot: Snapshot,
    ) -> io::Result<()> {
        let folder = self.folder.clone();
        let applied = blocking(move || snapshot.decode(&folder)).await.map_err(io::Error::other)?;
        self.store_snapshot(Arc::new(applied.clone()), true).await?;
        self.publish(applied);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Snapshot>>> {
        let folder = self.folder.clone();
        let snapshot = blocking(move || Snapshot::read(&folder)).await.map_err(io::Error::other)?;
        let with_meta = |snapshot: Snapshot| SnapshotOf::<Types, _> {
            meta: snapshot.progress.snapshot_meta(),
            snapshot,
        };
        Ok(snapshot.map(with_meta))
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = Snapshot;

    /// An error here would stop Raft. So a task of ours, which can shrug off a full disk, writes the
    /// file first, and only then asks for a snapshot.
    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Snapshot>> {
        self.get_current_snapshot()
            .await?
            .ok_or_else(|| io::Error::other("the snapshot file is gone"))
    }
}
