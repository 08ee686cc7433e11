//! The file that holds the whole image, so that the log before it can go.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use klamm_metadata::{ClusterFormat, Image, Record};

use crate::format::{self, Folder, PREAMBLE_BYTES};
use crate::node::Node;
use crate::state_machine::Applied;
use crate::stored::Progress;
use crate::{StartError, packing};

pub(crate) const NAME: &str = "snapshot";
/// The log may grow to this or to the size of the snapshot, so snapshots cost no more than it does.
const MIN_LOG_BYTES: usize = 256 << 10;
const MAGIC: &[u8; 8] = b"KLAMMIMG";

/// The bytes of a snapshot file, with their checksums verified.
pub(crate) struct Snapshot {
    pub(crate) progress: Progress,
    /// It came from the leader, so this node's log need not have reached it.
    pub(crate) is_received: bool,
    /// The cluster's, at that point of the log.
    format: ClusterFormat,
    bytes: Vec<u8>,
    records_at: usize,
    /// Before compression, as the cost of a snapshot goes by that.
    pub(crate) plain_bytes: usize,
}

impl Snapshot {
    pub(crate) fn of(applied: &Applied, is_received: bool) -> Self {
        let (progress, format) = (applied.progress.clone(), applied.image.format());
        let mut bytes =
            [format::preamble(MAGIC, format), format::frame(&(&progress, is_received))].concat();
        let records = format::encode(&applied.image.records().collect::<Vec<_>>());
        let (records_at, plain_bytes) = (bytes.len(), records.len());
        bytes.extend(format::frame_bytes(&packing::pack(records, format)));
        Self { progress, is_received, format, bytes, records_at, plain_bytes }
    }

    pub(crate) fn read(folder: &Folder) -> Result<Option<Self>, StartError> {
        folder.read(NAME)?.map(|bytes| Self::parse(bytes, folder)).transpose()
    }

    pub(crate) fn parse(bytes: Vec<u8>, folder: &Folder) -> Result<Self, StartError> {
        let path = folder.path.join(NAME);
        let format = format::read_preamble(&path, &bytes, MAGIC, folder.newest)?;
        let damaged = |position| {
            StartError::damaged(&path, position, "the part that starts there fails its checksum")
        };
        let ((progress, is_received), size) =
            format::decode(&bytes[PREAMBLE_BYTES..]).ok_or_else(|| damaged(PREAMBLE_BYTES))?;
        let records_at = PREAMBLE_BYTES + size;
        let plain_bytes = format::unframe(&bytes[records_at..])
            .and_then(|(packed, _)| packing::unpacked_size(packed, format))
            .ok_or_else(|| damaged(records_at))?;
        Ok(Self { progress, is_received, format, bytes, records_at, plain_bytes })
    }

    pub(crate) fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    pub(crate) fn write(&self, folder: &Folder) -> io::Result<()> {
        folder.replace(NAME, &self.bytes)?;
        folder.sync_names()
    }

    pub(crate) fn decode(&self, folder: &Folder) -> Result<Applied, StartError> {
        let plain = format::unframe(&self.bytes[self.records_at..])
            .and_then(|(packed, _)| packing::unpack(packed, self.format));
        let records: Option<Vec<Record>> = plain.and_then(|it| postcard::from_bytes(&it).ok());
        let mut image = Image::default();
        image.apply(self.progress.index().unwrap_or_default(), records.iter().flatten());
        // The preamble has no checksum of its own.
        if records.is_none() || image.format() != self.format {
            let what = "its records are not of the format that it names";
            return Err(StartError::damaged(&folder.path.join(NAME), self.records_at, what));
        }
        Ok(Applied { progress: self.progress.clone(), image: image.into() })
    }
}

impl Node {
    pub(crate) async fn take_snapshots(self: Arc<Self>, mut snapshot_bytes: usize) {
        let (mut images, grown_bytes) = (self.machine.watch(), &self.log.shared.grown_bytes);
        while images.changed().await.is_ok() {
            if grown_bytes.load(Relaxed) < snapshot_bytes.max(MIN_LOG_BYTES) {
                continue;
            }
            grown_bytes.store(0, Relaxed);
            // The snapshot has to cover the entries that were counted.
            let logged = self.log.last().map_or(0, |last| last.index);
            if images.wait_for(|image| image.version() >= logged).await.is_err() {
                return;
            }
            let applied = self.machine.applied();
            // An entry can be committed and applied before this node has synced it.
            let stored = match self.log.flush().await {
                Ok(()) => self.machine.store_snapshot(applied, false).await,
                Err(error) => Err(error),
            };
            match stored {
                Ok(size) => {
                    snapshot_bytes = size;
                    // Raft now purges the log. If it has stopped, the next command reports that.
                    let _ = self.raft.trigger().snapshot().await;
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot write a metadata snapshot; will try later")
                }
            }
        }
    }
}
