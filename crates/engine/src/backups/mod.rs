//! A broker's part in `klamm backup` and `klamm restore`. The commands hold all the state, so any call
//! can be made again, to any broker that leads.

mod cut;
mod reading;
mod restoring;

use std::sync::Arc;

use bytes::Bytes;
use klamm_backup::{Answer, Ask, HoldStep};
use klamm_metadata::{BackupChange, Command, Operation};
use klamm_security::Session;

pub(crate) use self::cut::{CommitGate, CutCall, CutReply};
use crate::{Engine, PartitionError, SubmitError, now_ms};

/// A backup renews its hold well within this. One that has died holds compaction back no longer.
const HOLD_MS: i64 = 10 * 60_000;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("Only an administrator of the cluster may back it up or restore it.")]
    Denied,
    #[error("This broker does not know what the command asks. Use the same version of Klamm.")]
    NotUnderstood,
    /// It may pass.
    #[error("{0}")]
    NotYet(String),
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Partition(#[from] PartitionError),
    #[error(transparent)]
    Submit(#[from] SubmitError),
}

impl Engine {
    /// Takes an [`Ask`] and gives an [`Answer`], each encoded and with its batches.
    pub async fn serve_backup(
        self: &Arc<Self>,
        session: &Session,
        ask: &[u8],
        batches: Bytes,
    ) -> Result<(Bytes, Bytes), BackupError> {
        if !self.rights(session).administers_cluster() {
            self.deny_other(session, Operation::Alter, "Backup", "");
            return Err(BackupError::Denied);
        }
        let mut read = Bytes::new();
        let answer = match postcard::from_bytes(ask).or(Err(BackupError::NotUnderstood))? {
            Ask::Hold { backup, step } => {
                let is_renewal = step == HoldStep::Renew;
                let (now_ms, span_ms) = (now_ms(), if step == HoldStep::End { 0 } else { HOLD_MS });
                let hold =
                    BackupChange::Hold { backup, until_ms: now_ms + span_ms, now_ms, is_renewal };
                self.quorum.submit(Command::ForBackup(hold)).await.map(|_| Answer::Done)?
            }
            Ask::Cut(earlier_ends) => {
                let cut = self.cut(earlier_ends.into_iter().collect()).await?;
                self.note_change(session, "began a backup");
                Answer::Cut(cut)
            }
            Ask::Leaders(partitions) => {
                // Or a topic that is new would be taken for one that has gone.
                self.quorum.catch_up().await?;
                let image = self.image();
                let leader = |id| image.partition(id).map(|(_, placement)| placement.leader);
                Answer::Leaders(partitions.into_iter().map(leader).collect())
            }
            Ask::Read(wants) => {
                let engine = Arc::clone(self);
                let (got, bytes) = self.pool.run(move || engine.read_for_backup(wants)).await?;
                read = bytes.into();
                Answer::Read(got)
            }
            Ask::Adopt { records, is_in_use } => {
                self.change_for_restore(session, vec![BackupChange::Adopt { records, is_in_use }])
                    .await?;
                Answer::Done
            }
            Ask::Place { backup, topics, creates } => {
                self.place_topics(session, backup, topics, creates).await?
            }
            Ask::Follow(group) => self.restore_offsets(group).await?,
            Ask::Append { backup, partition, after, bounds } => Answer::End(
                self.restore_batches(backup, partition, (after, bounds), batches).await?,
            ),
            Ask::Open { backup, topic, ends } => {
                self.open_restored(session, backup, topic, &ends).await?
            }
        };
        Ok((postcard::to_stdvec(&answer).expect("plain data always serializes").into(), read))
    }
}
